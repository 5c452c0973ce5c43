"""`modelmake certificates`"""

from pathlib import Path

from buildsys.execute.cluster.roster import require_dask
from buildsys.project import settings
from buildsys.project.cluster import CERTIFICATES
from buildsys.project.layout import find_root
from buildsys.project.problems import Problems


def run(folder: str | None) -> str:
    require_dask()
    from buildsys.execute.cluster import tls

    # The settings' mistakes are not raised, since one of them may be the very lack of TLS.
    usual = settings.load(find_root(), Problems()).cluster.certificates
    tls.make_certificates(place := Path(folder).absolute() if folder else usual)
    return (
        f"wrote {tls.AUTHORITY} and {tls.MEMBER} in {place}; they last {tls.YEARS} years\n"
        "Whoever has them can run code on the cluster, so never commit them.\n"
        f"Copy the folder to the same place on the scheduler and on each worker, or name it in {CERTIFICATES}."
    )
