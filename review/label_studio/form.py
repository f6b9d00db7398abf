"""The review form's labelling config, and the parser of its annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from interp_core.runtime.text import normalise_name
from review.label_studio.project import UnusableAnswerError, extract_result_values
from review.names import MAX_NAME_LENGTH
from review.verdicts import CHOICES, DIRECTIONS, Card

MAX_COMMENT_LENGTH = 2000
SUGGESTION_MODEL_VERSION = "suggested names"
UNUSED_HOTKEY = "ctrl+alt+shift+f19"
"""Label Studio gives every choice without a hotkey a hidden one, which typing would trigger."""

LAYOUT = """
<View style="display: flex; flex-wrap: wrap; gap: 24px; align-items: flex-start">
  <View style="flex: 3 1 460px; max-width: min(822px, 135vh - 290px)">
    <Image name="card" value="$card" maxWidth="100%" zoom="false" zoomControl="false"/>
    <Header value="$about" size="5" style="font-weight: normal; font-size: 17px; margin: 4px 6px"/>
  </View>
  <View style="flex: 1 1 230px; max-width: 520px">
    <Header value="$where" size="5" style="margin: 0"/>
    <Header value="$outlook" size="5" style="font-weight: normal; font-size: 14px; margin: 0"/>
    <Header value="$note" size="5" style="color: #d92d20; font-size: 16px; margin: 4px 0"/>
    <Header value="{question}" size="5" style="margin: 8px 0"/>
    <View className="verdicts">
      <Choices name="verdict" toName="card" choice="single-radio" required="true"
               requiredMessage="Choose one of the answers."{extra_choices}>
        <Choice value="accept" hotkey="1"/>
        <Choice value="reject" hotkey="2"/>
        <Choice value="unsure" hotkey="3"/>
        <Choice value="recognisable, but must not be used" hotkey="4"/>
      </Choices>
    </View>
{name_fields}    <TextArea name="comment" toName="card" maxSubmissions="1" editable="true"
              placeholder="A comment, if you like"/>
  </View>
</View>
"""

NAME_FIELDS = """\
    <View visibleWhen="choice-selected" whenTagName="verdict" whenChoiceValue="accept">
      <View visibleWhen="choice-unselected" whenTagName="known">
        <Header value="$ask" size="5" style="font-size: 16px; margin: 0"/>
        <TextArea name="concept" toName="card" required="true" editable="true"
                  placeholder="A few words, such as: {example}"
                  requiredMessage="Give it a name, or choose another answer."/>
      </View>
      <Header value="Or a name in use" size="5" style="font-size: 16px; margin: 0"/>
      <Choices name="known" toName="card" value="$known" choice="single" layout="select"/>
    </View>
"""

VERDICT_HELP = """\
<p><b>Accept</b> (key 1) if the card shows one thing that you can name, and that the model may rely
on. Give its name. A suggested one is only a guess, and yours replaces it.</p>
<p><b>Reject</b> (key 2) if it is a muddle. Choose <b>unsure</b> (key 3) if you cannot decide.</p>
<p>Choose <b>recognisable, but must not be used</b> (key 4) for what should not matter, such as a
ruler or a watermark. Say what it is in the comment. The model is then trained so that it makes no
difference, and the report says how well that worked.</p>
"""

CURVE_VERDICT_HELP = """\
<p><b>Accept</b> (key 1) if the effect is plausible, and the model may rely on it.</p>
<p><b>Reject</b> (key 2) if it is not. Choose <b>unsure</b> (key 3) if you cannot decide. Either
leaves it out.</p>
<p>Choose <b>recognisable, but must not be used</b> (key 4) for a column that should not matter. The
report then says how far the other columns stand in for it, and how each of its groups fares.</p>
<p>Where a curve should go one way only, choose <b>should only rise</b> (key 5) or <b>should only
fall</b> (key 6). It is then fitted that way, and shown to you again.</p>
"""

INSTRUCTIONS = """
<p>{introduction}</p>
{verdict_help}
<p>The model keeps only what is accepted. When every card has its answers, training goes on by
itself, and the next round's cards arrive here.</p>
<p>You may change an answer later: open the card and press Update. What you no longer accept is
taken out of the model or, if the model is already finished, its sign-off is withdrawn. A card that
was turned down cannot be brought back once its round has closed.</p>
"""

NEURON_WORDING = {
    "question": "Can you name what is marked in red, and may the model rely on it?",
    "example": "vertical line",
    "introduction": "Each card shows one pattern that the model has learned to look for, in red.",
}
DENSE_NEURON_WORDING = {
    "question": "Can you name what these columns show together, and may the model rely on it?",
    "example": "strong and not sour",
    "introduction": "Each card shows one pattern that the model has learned to look for: the "
    "columns that drive it, and rows that have it and rows that do not.",
}
PROTOTYPE_WORDING = {
    "question": "Can you name this kind of case, and may the model rely on it?",
    "example": "seven with a bar",
    "introduction": "The model decides by comparing with a few typical cases, its prototypes. "
    "Each card shows one, as the model imagines it, beside the real examples nearest to it.",
}
CURVE_WORDING = {
    "question": "Is this effect plausible, and may the model rely on it?",
    "introduction": "The model adds up one effect for each column, and for a few pairs of columns. "
    "Each card shows one of them, with the number of rows that it rests on.",
}


@dataclass(frozen=True)
class Form:
    layout: str
    instructions: str


@dataclass(frozen=True)
class Answer:
    choice: str
    name: str
    comment: str = ""


def build_form(card: Card) -> Form:
    """Return the form for cards like `card`. A curve's name is given, so none is asked for."""
    if card.columns:
        return Form(
            LAYOUT.format(**CURVE_WORDING, name_fields="", extra_choices=' value="$directions"'),
            INSTRUCTIONS.format(**CURVE_WORDING, verdict_help=CURVE_VERDICT_HELP),
        )
    wording = DENSE_NEURON_WORDING if card.is_dense else NEURON_WORDING
    wording = wording if card.of_class is None else PROTOTYPE_WORDING
    return Form(
        LAYOUT.format(**wording, name_fields=NAME_FIELDS.format(**wording), extra_choices=""),
        INSTRUCTIONS.format(**wording, verdict_help=VERDICT_HELP),
    )


def build_direction_choices(card: Card) -> list[dict[str, str]]:
    """Return the task data that adds the two directions to the verdicts, where they apply."""
    choices = enumerate(DIRECTIONS if card.takes_direction else (), len(CHOICES) + 1)
    return [{"value": choice, "hotkey": str(number)} for number, choice in choices]


def build_name_predictions(name: str) -> list[dict[str, Any]]:
    """Return Label Studio predictions that prefill `name`, and never the verdict."""
    entry = {
        "from_name": "concept",
        "to_name": "card",
        "type": "textarea",
        "value": {"text": [name]},
    }
    return [{"model_version": SUGGESTION_MODEL_VERSION, "result": [entry]}] if name else []


def build_name_choices(names: Sequence[str]) -> dict[str, Any]:
    """Return the task data that fills the list of names in use.

    Label Studio expands `$` in a choice's value, once, so the value is a reference to the name.
    """
    choices = [
        {"value": f"$names[{index}]", "alias": name, "hotkey": UNUSED_HOTKEY}
        for index, name in enumerate(names)
    ]
    return {"known": choices, "names": list(names)}


def read_answer(annotation: Mapping[str, Any], given_name: str = "") -> Answer:
    """Parse an annotation of the review form.

    A name from the list overrides the text field, and a typed name overrides the suggestion.
    `given_name` is that of a curve, whose form has no name field and also offers `DIRECTIONS`.

    Raises:
        UnusableAnswerError: The choice or the name is missing or invalid, or the comment is too
            long.
    """
    choices = extract_result_values(annotation, "verdict", "choices")
    names = (
        extract_result_values(annotation, "known", "choices")
        or extract_result_values(annotation, "concept", "text")[-1:]
    )
    names = [given_name] if given_name else names
    valid_choices = (*CHOICES, *DIRECTIONS) if given_name else CHOICES
    if annotation.get("was_cancelled") or len(choices) != 1 or choices[0] not in valid_choices:
        raise UnusableAnswerError("This card is back, because it still needs one of the answers.")
    name = normalise_name(" ".join(names)) if choices[0] == "accept" else ""
    if choices[0] == "accept" and not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UnusableAnswerError(
            f"This card is back, because its name had {len(name)} characters. "
            f"To accept, give a name of 1 to {MAX_NAME_LENGTH}."
        )
    comment = normalise_name(" ".join(extract_result_values(annotation, "comment", "text")))
    if len(comment) > MAX_COMMENT_LENGTH:
        raise UnusableAnswerError(
            f"This card is back, because its comment had over {MAX_COMMENT_LENGTH} characters."
        )
    return Answer(choices[0], name, comment)
