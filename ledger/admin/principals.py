"""Adding principals and rotating their keys. A new key is granted before the old one is revoked."""

from ledger.admin import grants, local_keys
from ledger.admin.event_writer import AdminEventWriter
from ledger.admin.zones import is_same_grant
from ledger.backends import get_backend
from ledger.core import coordinates
from ledger.core.format.events import Grant
from ledger.errors import InvalidInput, NotFound, Refused
from ledger.signing.keyring import Passphrase
from ledger.storage import clock
from ledger.storage.home import Home


def add_principal(writer: AdminEventWriter, requested: Grant, key: bytes | None, passphrase: Passphrase) -> bytes:
    """Write `requested` for `key`; with None, for the principal's current key or a new local one. Return the key."""
    home, name = writer.replica.home, requested.principal
    history = grants.read_grant_history(writer.replica, name)
    active = [each.grant for each in history if each.is_active]
    existing = next((grant for grant in active if grant.key == key), active[-1] if active else None)
    if existing:
        if existing.role != requested.role or key not in (None, existing.key):
            raise InvalidInput(f"{name} is already the name of a {existing.role} with a key; see `ledger key rotate`")
        key, requested = existing.key, _merge_grants(existing, requested)
    if enroller := _get_enroller_grant(writer, name):
        requested = requested.model_copy(update={"profile": requested.profile or enroller.profile})
        _check_enroller_authority(enroller, requested, existing, was_revoked=bool(history and not active))

    local_key = home.keyring.get_public_key(name) if home.keyring.has_key(name) else None
    if key is None and local_key and local_key in grants.read_revoked_keys(writer.replica, name):
        with home.keyring.lock_keys():
            return _grant_next_key(writer, requested, passphrase)
    key = key or local_keys.create_key(
        home, name, protected=_needs_passphrase(home, requested, passphrase), passphrase=passphrase
    )
    grants.grant_key(writer, requested.model_copy(update={"key": key}))
    return key


def rotate_principal_key(
    writer: AdminEventWriter, name: str, key: bytes | None, passphrase: Passphrase, rationale: str
) -> bytes:
    """Grant `key`, or a new local key, to the principal `name`, then revoke its other keys. Return the key."""
    home = writer.replica.home
    with home.keyring.lock_keys():
        if _get_enroller_grant(writer, name):
            raise Refused("not_authorized", "not_authorized: only the root rotates keys.")
        if not (history := grants.read_grant_history(writer.replica, name)):
            raise NotFound(f"no key was ever granted to {name}")
        current_grant = max(history, key=lambda each: (each.is_active, each.grant.id)).grant
        if key is None:
            if not home.keyring.has_key(name):
                raise InvalidInput(
                    f"the key of {name} is not on this host. Run `ledger key new {name} --next` on its host, and"
                    " pass the printed key as --public-key"
                )
            key = _grant_next_key(writer, current_grant, passphrase)
        elif name == "gatekeeper" and not get_backend(home).has_server:
            raise InvalidInput("an embedded ledger's gatekeeper runs in this home, so its key must be created here")
        else:
            grants.grant_key(writer, current_grant.model_copy(update={"id": clock.generate_id(), "key": key}))
        grants.revoke_keys(writer, name, rationale, keep=key)
    return key


def _grant_next_key(writer: AdminEventWriter, grant: Grant, passphrase: Passphrase) -> bytes:
    home, name = writer.replica.home, grant.principal
    revoked = grants.read_revoked_keys(writer.replica, name)
    if home.keyring.pending.has_key(name) and home.keyring.pending.get_public_key(name) in revoked:
        home.keyring.pending.get_path(name).unlink()
    key = local_keys.create_next_key(
        home, name, protected=_needs_passphrase(home, grant, passphrase), passphrase=passphrase
    )
    grants.grant_key(writer, grant.model_copy(update={"id": clock.generate_id(), "key": key}))
    home.keyring.promote_key(name)
    return key


def _merge_grants(existing: Grant, requested: Grant) -> Grant:
    changes = {
        "key": existing.key,
        "scope": list(dict.fromkeys([*existing.scope, *requested.scope])),
        "profile": requested.profile or existing.profile,
        "display_name": requested.display_name or existing.display_name,
    }
    return Grant.model_validate(dict(requested) | changes)


def _get_enroller_grant(writer: AdminEventWriter, name: str) -> Grant | None:
    """Return the signer's grant if it is an enroller, or None if it is the root. Raises Refused otherwise."""
    with writer.replica.open_view(grants.get_grant_directory([grants.get_principal_zone_pattern(name)])) as directory:
        signer_grant = directory.get_active_grant(writer.signer.public_key)
    if signer_grant is None or signer_grant.role not in ("root", "enroller"):
        raise Refused("not_authorized", f"not_authorized: this key is revoked, or may not grant one to {name}.")
    return signer_grant if signer_grant.role == "enroller" else None


def _check_enroller_authority(enroller: Grant, requested: Grant, existing: Grant | None, *, was_revoked: bool) -> None:
    """Raise Refused unless `enroller` may write `requested`. Checking first prevents a grant in only some zones."""
    patterns = [*requested.scope, requested.principal]
    if requested.role != "agent" or requested.profile != enroller.profile:
        violation = "may grant only the agent role, with its own profile"
    elif not all(any(coordinates.contains_pattern(outer, pattern) for outer in enroller.scope) for pattern in patterns):
        violation = f"may enrol agents only within {' '.join(enroller.scope)}"
    elif was_revoked or (existing and not is_same_grant(existing, requested)):
        violation = f"may not change or renew the grant of {requested.principal}"
    else:
        return
    raise Refused("not_authorized", f"not_authorized: the enroller {enroller.principal} {violation}. Ask an operator.")


def _needs_passphrase(home: Home, grant: Grant, passphrase: Passphrase) -> bool:
    return grant.role in local_keys.HUMAN_ROLES and (home.passphrases or passphrase is not None)
