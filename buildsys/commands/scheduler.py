"""`modelmake scheduler`"""

from buildsys.execute.cluster.fulfil import own_plan
from buildsys.execute.cluster.roster import chosen_scheduler


def run(address: str | None) -> str:
    cluster = own_plan().settings.cluster
    chosen = chosen_scheduler(cluster, address)
    from buildsys.execute.cluster import node, tls

    security = tls.security(chosen, cluster.certificates, "scheduler")
    node.schedule(chosen, security, lambda listening: print(f"The scheduler listens on {listening}", flush=True))
    return "Stopped."
