"""The only code that loads pyslurm. It reads one request as JSON, and prints the answer as JSON.

It runs as a process of its own, because libslurm ends the process on a bad configuration, reads that
configuration only once, and cannot be interrupted while it waits for the controller.
"""

import json
import sys
from typing import Any

import pyslurm


def _jobs(tag_field: str) -> list[dict[str, Any]]:
    return [
        {
            "id": job.id,
            "array_id": job.array_id,
            "task_id": job.array_task_id,
            "waiting_tasks": job.array_tasks_waiting,
            "user": job.user_name,
            "state": job.state,
            "priority": job.priority,
            "mib_per_cpu": job.memory_per_cpu,
            "mib_per_node": job.memory_per_node,
            "cpus": job.cpus,
            "nodes": job.num_nodes,
            "time_min_minutes": job.time_limit_min,
            "time_limit_minutes": job.time_limit,
            "tag_field": getattr(job, tag_field),
            "account": job.account,
            "qos": job.qos,
            "partition": job.partition,
            "traits": {
                "deadline": bool(job.deadline),
                "reservation": bool(job.reservation),
                "exclusive": job.resource_sharing == "NO",
                "comment": job.comment or "",
            },
        }
        for job in pyslurm.Jobs.load().values()
    ]


def _modify(job_id: int, fields: dict[str, Any]) -> str | None:
    try:
        pyslurm.Job(job_id).modify(pyslurm.JobSubmitDescription(**fields))
    except pyslurm.RPCError as error:
        return str(error)
    return None


if __name__ == "__main__":
    request = json.load(sys.stdin)
    if "modify" in request:
        json.dump([_modify(job_id, fields) for job_id, fields in request["modify"]], sys.stdout)
    else:
        json.dump(_jobs(request["tag_field"]), sys.stdout)
