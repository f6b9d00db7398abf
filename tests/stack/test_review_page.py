"""The reviewer's screens, in Chromium at 1366×768."""

from dataclasses import replace

from PIL import Image
from playwright.sync_api import expect

from flows import control
from review.drawing import encode_png
from review.verdicts import FORBIDDEN
from tasks.runs.reviews import advance_review, publish_review_status
from tests.stack.annotation_helpers import (
    build_batch,
    list_open_tasks,
    sign_up_reviewer,
    start_local_run,
    submit_answer,
)

ABOUT = (
    "It speaks for “9”, “8”, “0” and 2 more. Without it, 117 of 500 answers (23%) would "
    "change. Clearly there in 270 of 500 images (54%). "
    "Most often in “0”: 49 of 50 (98%); least in “7”: 1 of 50 (2%)."
)
KNOWN_NAMES = ["<i>over $50K</i>", *(f"name {number}" for number in range(30))]


def press_keys(page, choice_key, text="", submit_key="Enter"):
    page.keyboard.press(choice_key)
    page.keyboard.type(text)
    page.keyboard.press(submit_key)


def wait_for_card(page, text):
    expect(page.get_by_text(text)).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)


def test_keyboard_names_and_refusals(reviewer, stack, browser):
    image = encode_png(Image.new("RGB", (822, 546)))
    batch = build_batch(5)
    cards = [
        card.model_copy(update={"suggestion": "guess", "about": ABOUT}) for card in batch.cards
    ]
    batch = replace(batch, cards=cards, read_file=lambda name: image, known_names=KNOWN_NAMES)
    reviewer.review_batch(batch)
    page = sign_up_reviewer(browser, stack["invitation_url"], "keyboard@example.org")

    wait_for_card(page, "Card 1 of 5")
    page.keyboard.press("1")
    for text in (ABOUT, "guess"):
        expect(page.get_by_text(text, exact=True)).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    page.keyboard.type("sweet wine")  # outside the text field
    page.keyboard.press("Enter")

    wait_for_card(page, "Card 2 of 5")
    page.keyboard.press("1")
    page.get_by_placeholder("A few words").fill("x" * 201)
    page.keyboard.press("Enter")
    expect(page.get_by_text("This name has 201 characters")).to_be_in_viewport(ratio=1)
    page.get_by_placeholder("A few words").fill("shorter")
    page.keyboard.press("Control+Enter")

    wait_for_card(page, "Card 3 of 5")
    press_keys(page, "1", "sweet wine 2")

    wait_for_card(page, "Card 4 of 5")
    page.keyboard.press("1")
    page.locator(".lsf-choices_layout_select").click()
    page.get_by_text(KNOWN_NAMES[0]).click()
    page.get_by_role("button", name="Submit current annotation").click()

    wait_for_card(page, "Card 5 of 5")
    with page.expect_response("**/actions?id=next_task*"):
        page.get_by_role("button", name="skip-task").click()
    wait_for_card(page, "Card 5 of 5")
    reviewer.review_batch(batch)  # deletes the skip while its card is on the screen
    page.keyboard.press("4")
    page.get_by_placeholder("A comment").fill("a ruler")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your answers are saved.")).to_be_visible()
    page.close()

    votes = [vote for verdict in reviewer.review_batch(batch) for vote in verdict.votes]
    assert [(vote.choice, vote.name, vote.remark) for vote in votes] == [
        ("accept", "guess", ""),
        ("accept", "shorter", ""),
        ("accept", "sweet wine 2", ""),
        ("accept", KNOWN_NAMES[0], ""),
        (FORBIDDEN, "", "a ruler"),
    ]


def test_reviewer_is_led_from_sign_up_to_the_end_and_can_object(
    local_settings, stack, browser, label_studio, idx_directory
):
    run = start_local_run(local_settings, idx_directory, "review.rounds=1")
    project_id = control.get_run_status(run).review.project_id

    *other_tasks, _ = tasks = list_open_tasks(label_studio, project_id)
    for task in other_tasks:  # The API is quicker than the page.
        submit_answer(label_studio, task, "accept", f"task {task.id}")
    page = sign_up_reviewer(browser, stack["invitation_url"], "rounds@example.org")
    wait_for_card(page, f"Card {len(tasks)} of {len(tasks)} · Round 1 of at most 2")
    expect(page.get_by_text(f"{idx_directory.name}: which of 10 classes?")).to_be_visible()
    expect(page.get_by_text("More cards follow, about")).to_be_visible()
    assert "neuron" not in page.inner_text("body")
    press_keys(page, "1", "stroke")
    expect(page.get_by_text("Your answers are saved.")).to_be_visible()

    advance_review(run)
    publish_review_status(run)
    expect(page.get_by_text("Round 1 is done. More cards will come.")).to_be_visible()
    expect(page.get_by_text("No More Tasks")).to_be_hidden()
    control.resume_run(run, wait=False)
    wait_for_card(page, "· Round 2")
    expect(page.get_by_text("This is the last round.")).to_be_visible()
    _, *other_tasks = list_open_tasks(label_studio, project_id)
    for task in other_tasks:
        submit_answer(label_studio, task, "reject")
    press_keys(page, "1", "ruler")
    expect(page.get_by_text("Your answers are saved.")).to_be_visible()
    assert control.resume_run(run, wait=False).state == "completed"
    expect(page.get_by_text("The review is finished.")).to_be_visible()

    def update_answer():
        with page.expect_response(
            lambda response: response.request.method == "PATCH" and "/annotations/" in response.url
        ):
            page.keyboard.press("Enter")
        return control.get_run_status(run).message

    page.get_by_text("See or change your answers").click()
    page.get_by_text(f"Card {len(tasks)} of {len(tasks)} · Round 1").click()
    expect(page.get_by_role("radio", name="accept")).to_be_checked()
    page.get_by_placeholder("A few words").fill("scratch")
    assert update_answer().endswith("to: accept as “scratch”.")
    page.reload()
    expect(page.get_by_role("radio", name="accept")).to_be_checked()
    page.get_by_role("radio", name="must not be used").click()
    message = update_answer()
    page.close()
    assert message.startswith("The sign-off is withdrawn.")
    assert "rounds@example.org changed “stroke”" in message
    assert message.endswith(f"to: {FORBIDDEN}.")


def test_curve_needs_no_name_and_offers_directions_where_they_apply(reviewer, stack, browser):
    image = encode_png(Image.new("RGB", (822, 484)))
    batch = build_batch(3)
    cards = [
        card.model_copy(
            update={"columns": (name,), "suggestion": name, "takes_direction": name != "team"}
        )
        for card, name in zip(batch.cards, ("age", "team", "debt"), strict=True)
    ]
    batch = replace(batch, cards=cards, read_file=lambda name: image)
    reviewer.review_batch(batch)
    page = sign_up_reviewer(browser, stack["invitation_url"], "curves@example.org")
    for number, (choice_count, key) in enumerate([(6, "5"), (4, "1"), (6, "6")], 1):
        wait_for_card(page, f"Card {number} of 3")
        expect(page.get_by_role("radio")).to_have_count(choice_count)
        press_keys(page, key)
    expect(page.get_by_text("Card 3 of 3")).to_have_count(0)
    answers = [(verdict.votes[0].choice, verdict.name) for verdict in reviewer.review_batch(batch)]
    assert answers == [("should only rise", ""), ("accept", "team"), ("should only fall", "")]
