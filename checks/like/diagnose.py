from ..job import Job
from ..results import Result


def look_into(job: Job, result: Result) -> None:
    pass
