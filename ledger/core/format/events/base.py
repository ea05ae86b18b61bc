from ledger.core.format.fields import Id, Model, ZoneName


class Event(Model):
    id: Id


class Reference(Model, wire_name="Reference"):
    """An event, and the zone whose log contains it."""

    id: Id
    zone: ZoneName
