"""The one path that every gated call takes. `@gated`, the frameworks, MCP and the hook only translate to it.

| Step | Module |
| --- | --- |
| Record the arguments as the tool receives them | `arguments`, `json_schema`, `generated` |
| Derive the task, the resources and the attributes | `planning`, `templates` |
| Find an equal call that is held, rejected or unsettled | `identity`, `notes`, `attempts` |
| Propose, execute, and record the outcome | `path` |
"""
