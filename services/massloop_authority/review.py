"""Classifying a proposed workflow."""

import asyncio

from massloop.adapters.job import Job
from massloop.domain.workflow import Workflow
from massloop.governance.classifier import classify
from massloop.v1.governance_pb2 import ChangeClassified


async def review_change(job: Job) -> ChangeClassified:
    return await asyncio.to_thread(_review, job)


def _review(job: Job) -> ChangeClassified:
    work = job.work.review
    before = job.artifacts.get_document(work.before, Workflow) if work.before else None
    after = job.artifacts.get_document(work.after, Workflow)
    return classify(before, after, work.max_agents, work.tools)
