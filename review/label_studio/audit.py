"""The blind audit as a separate Label Studio project."""

from collections.abc import Callable, Sequence
from typing import Any, cast, get_args

from review.audit import AuditPair, AuditPick, Side
from review.data_urls import encode_data_url
from review.label_studio.project import (
    Annotation,
    Project,
    UnusableAnswerError,
    connect_to_label_studio,
    extract_result_values,
)
from review.label_studio.project_key import ProjectKey
from review.reviewer import PendingReview

INSTRUCTIONS = (
    "The named thing is in just one of the two images. Where there are yellow frames, look only "
    "inside those. If you cannot tell, guess: this tests the names, not you."
)
LAYOUT = f"""
<View style="max-width: 640px; margin: 0 auto">
  <Style>
    .sides .lsf-choices {{ display: grid; grid-template-columns: 1fr 1fr; justify-items: center }}
    .sides .lsf-choice label {{ font-size: 20px }}
  </Style>
  <Header value="$where" size="5" style="margin: 0"/>
  <Header value="$note" size="5" style="color: #d92d20; margin: 0"/>
  <Header value="$question" size="3"/>
  <Header value="{INSTRUCTIONS}" size="5" style="font-weight: normal; margin: 0 0 12px"/>
  <Image name="pair" value="$pair" width="100%" maxWidth="100%" zoom="false" zoomControl="false"/>
  <View className="sides">
    <Choices name="side" toName="pair" choice="single-radio" required="true"
             requiredMessage="Choose left or right. If you cannot tell, guess.">
      <Choice value="left" hotkey="1"/>
      <Choice value="right" hotkey="2"/>
    </Choices>
  </View>
</View>
"""
OPEN_STATUS = "The name check is open.\nIt has a single round."
FINISHED_STATUS = "The name check is finished. Thank you.\nNo more pairs will come."


def collect_picks(
    url: str,
    token: str,
    key: ProjectKey,
    pairs: Sequence[AuditPair],
    read_file: Callable[[str], bytes],
    *,
    subject: str,
    closing: bool,
    public_url: str,
) -> list[AuditPick] | PendingReview:
    """Create the missing tasks, and return the first answer to each pair.

    Args:
        url: Label Studio's URL.
        token: Its API token.
        key: Identifies the project, which is created if it does not exist.
        pairs: The pairs to audit.
        read_file: Returns a pair's image, given the file name `{pair.id}.png`.
        subject: The data and the task, for the project's title.
        closing: If True, withdraw the unanswered pairs and return the existing answers.
        public_url: Label Studio's URL as auditors reach it.

    Returns:
        The picks, or `PendingReview` if a pair is unanswered and `closing` is False.

    Raises:
        ServiceError: Label Studio is unreachable, or returned an error.
    """
    indices = {pair.id: index for index, pair in enumerate(pairs)}

    def build_task(pair_id: str) -> dict[str, Any]:
        data = {
            "pair": encode_data_url(read_file(f"{pair_id}.png")),
            "question": f"Which shows “{pairs[indices[pair_id]].name}”?",
            "where": f"Pair {indices[pair_id] + 1} of {len(pairs)}",
            "note": "",
        }
        return {"data": data}

    with connect_to_label_studio(url, token) as client:
        project = Project.ensure_project(
            client, key, subject, label_config=LAYOUT, expert_instruction=INSTRUCTIONS
        )
        answers = project.collect_answers(list(indices), build_task, _parse_side)
        if not all(answers.values()):
            if not closing:
                project.publish_status(OPEN_STATUS)
                return project.to_pending_review(public_url)
            project.withdraw_tasks()
        project.publish_status(FINISHED_STATUS)
        return [
            AuditPick(
                pair=pair_id,
                side=_parse_side(annotations[0]),
                by=annotations[0]["author"],
                at=annotations[0]["updated_at"],
            )
            for pair_id, annotations in answers.items()
            if annotations
        ]


def _parse_side(annotation: Annotation) -> Side:
    sides = extract_result_values(annotation, "side", "choices")
    if len(sides) != 1 or sides[0] not in get_args(Side):
        raise UnusableAnswerError("This pair still needs an answer: left or right.")
    return cast(Side, sides[0])
