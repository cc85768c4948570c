"""What earlier releases wrote, brought to today's form as it is read. The files themselves stay as they are.

Each upgrade takes and returns plain JSON or a table, and so does not change when today's classes do.
`tests/released/` holds what each release wrote.
"""
