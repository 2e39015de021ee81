"""Which rules' alerts are about a feed's devices. Pure."""

from app.project import Project


def rules_about(project: Project, feed: str, by_device: bool) -> list[str]:
    """Those that read it, or a feed with the same devices, such as one that is derived from it.

    With `by_device`, those whose keys are not devices, because of a `by`, are left out.
    """
    rules, ours = project.rules, _origins(project, feed)
    return [
        name
        for name, plan in rules.plans.items()
        if any(ours & _origins(project, read) for read in plan.feeds)
        and not (by_device and any(rules.plans[it].rule.by for it in rules.lineage([name])))
    ]


def _origins(project: Project, feed: str) -> set[str]:
    """The feeds in which its readings got their keys."""
    plans = project.feeds.plans
    if (plan := plans.get(feed)) is None:
        return {feed}
    found = {feed}
    for parent in plan.parents:
        inherited = plans[parent].key if parent in plans else None
        if not plan.key or (inherited and inherited.text == plan.key.text):
            found |= _origins(project, parent)
    return found
