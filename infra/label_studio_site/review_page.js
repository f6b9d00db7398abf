// Adds to Label Studio's pages what its labelling config cannot express: a live status in place of
// the empty queue, keyboard focus, validation before submission, and a redirect after login.
// It acts only on projects whose description ends with a key (review/label_studio/project_key.py).

const POLL_MILLISECONDS = 3000;
const KEY_PATTERN = /(^|\n)(Review|Audit) \S+( \S+)?$/;
const PROJECT_FIELDS = "id,title,description,task_number,finished_task_number";
const SUBMIT_SELECTOR = 'button[name="submit"]';
const BASE_URL = window.APP_SETTINGS.hostname;
const STYLE = `
  .interp-form :is(.lsf-sidepanels__wrapper, .lsf-toolbar, .lsf-current-task__task-count) {
    display: none;
  }
  .interp-form .lsf-sidepanels { padding: 0 !important }
  .lsf-editor:has(> .interp-status) > :is(.ant-result, .lsf-sub__result) { display: none }
  .interp-status { order: -1; max-width: 640px; margin: 24px auto; text-align: center }
  .interp-status h1 { font-size: 28px; margin-bottom: 12px; color: inherit }
  .interp-status p { font-size: 18px; margin-bottom: 12px }
  .interp-status a { text-decoration: underline }
  .interp-error { color: #d92d20; font-weight: 600; margin: 8px 0 }
  .interp-form .verdicts::after, .interp-form .sides::after {
    display: block; margin-bottom: 8px; opacity: 0.7;
    content: "Keys: a number picks, Enter submits, Esc leaves a text field.";
  }
  .interp-form .sides::after { text-align: center; content: "Keys: 1 or 2, then Enter." }
`;

let shouldOpenCards = /\/user\/(signup|login)/.test(document.referrer);

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

async function fetchJson(route) {
  const response = await fetch(`${BASE_URL}/api/${route}`);
  return response.ok ? response.json() : null;
}

const getStreamUrl = (project) => `${BASE_URL}/projects/${project.id}/data?labeling=1`;
const isOurProject = (project) => KEY_PATTERN.test(project?.description ?? "");
const hasOpenTasks = (project) => project.finished_task_number < project.task_number;

// The request also reserves the task, so it is still there after the page loads.
const hasTaskForUser = async (project) =>
  hasOpenTasks(project) && Boolean(await fetchJson(`projects/${project.id}/next`));

async function listOpenProjects() {
  const page = await fetchJson(`projects?include=${PROJECT_FIELDS}&ordering=-id&page_size=100`);
  return (page?.results ?? []).filter((project) => isOurProject(project) && hasOpenTasks(project));
}

function toLocalTimes(text) {
  return text.replace(/(\d\d):(\d\d) UTC/g, (_, hours, minutes) => {
    const time = new Date(new Date().setUTCHours(hours, minutes));
    return time.toLocaleTimeString([], { timeStyle: "short" });
  });
}

function showStatus(parent, heading, ...paragraphs) {
  const status = createElement(
    "div",
    { className: "interp-status", role: "status" },
    createElement("h1", {}, heading),
    ...paragraphs.map((content) => createElement("p", {}, content)),
  );
  const previous = parent.querySelector(".interp-status");
  if (previous?.isEqualNode(status)) return;
  previous?.remove();
  parent.prepend(status);
}

async function refreshEmptyQueue(editor) {
  const projectId = location.pathname.match(/\/projects\/(\d+)/)[1];
  const project = await fetchJson(`projects/${projectId}?include=${PROJECT_FIELDS}`);
  if (!isOurProject(project)) return;
  if (await hasTaskForUser(project)) return location.assign(getStreamUrl(project));
  const [heading, ...details] = toLocalTimes(project.description).split("\n").slice(0, -1);
  const href = `${BASE_URL}/projects/${project.id}/data`;
  // Without a target, Label Studio's router handles the click and stays in the labelling stream.
  const link = createElement("a", { href, target: "_self" }, "See or change your answers");
  if (!editor.isConnected || !isQueueEmpty()) return;
  if (hasOpenTasks(project)) {
    const reason = "The remaining cards wait for other reviewers.";
    showStatus(editor, "Nothing waits for you right now.", reason, heading, ...details, link);
  } else if (!heading || heading.endsWith(" is open.")) {
    showStatus(editor, "Your answers are saved.", ...details, link);
  } else {
    showStatus(editor, heading, ...details, link);
  }
}

async function openCardsAfterLogin() {
  for (const project of await listOpenProjects()) {
    if (await hasTaskForUser(project)) return location.assign(getStreamUrl(project));
  }
  const content = document.querySelector(".lsf-content-wrapper__content");
  const detail = "If you leave this page open, it shows them as soon as they arrive.";
  if (content && shouldOpenCards) showStatus(content, "No cards wait for you yet.", detail);
}

const isQueueEmpty = () => Boolean(document.querySelector(".lsf-sub__result"));

async function refreshPage() {
  const isStartPage = /^\/(projects\/?)?$/.test(location.pathname);
  if (shouldOpenCards && !isStartPage) {
    shouldOpenCards = false;
    document.querySelector(".lsf-content-wrapper__content > .interp-status")?.remove();
  }
  if (shouldOpenCards) await openCardsAfterLogin();
  else if (isQueueEmpty()) await refreshEmptyQueue(document.querySelector(".lsf-editor"));
}

function getForm() {
  const controls = window.Htx?.annotationStore?.selected?.names;
  const isOurs = controls?.has("card") || controls?.has("pair");
  return isOurs && !isQueueEmpty() && document.querySelector(".lsf-editor") ? controls : null;
}

// Returns the name of the invalid control and a message, or null. Mirrors form.read_answer.
function findFormError(controls) {
  const limits = window.Htx.task.dataObj.limits;
  if (!limits) return null;
  const getTexts = (name) =>
    [...controls.get(name).selectedValues(), controls.get(name)._value].filter(Boolean);
  const countCharacters = (text = "") => [...text.trim().replaceAll(/\s+/g, " ")].length;
  const [verdict] = controls.get("verdict").selectedValues();
  if (!verdict) return ["verdict", "Choose one of the answers."];
  const asksForName = controls.has("concept");  // a curve's name is given
  if (verdict === "accept" && asksForName && !controls.get("known").selectedValues().length) {
    const length = countCharacters(getTexts("concept").at(-1));
    if (!length) return ["concept", "Give it a name, or choose another answer."];
    if (length > limits.concept) {
      return ["concept", `This name has ${length} characters. Use at most ${limits.concept}.`];
    }
  }
  if (countCharacters(getTexts("comment").join(" ")) > limits.comment) {
    return ["comment", `A comment may have at most ${limits.comment} characters.`];
  }
  return null;
}

function clearFormError() {
  document.querySelector(".interp-error")?.remove();
}

function validateForm(controls) {
  clearFormError();
  const error = findFormError(controls);
  if (!error) return true;
  const [name, message] = error;
  const control = controls.get(name).elementRef.current;
  control.prepend(createElement("p", { className: "interp-error", role: "alert" }, message));
  control.querySelector('input[type="text"]')?.focus();
  return false;
}

function handleClick(event) {
  const controls = getForm();
  if (controls && event.target.closest(SUBMIT_SELECTOR) && !validateForm(controls)) {
    event.stopImmediatePropagation();
  }
}

function submitForm() {
  const button = document.querySelector(SUBMIT_SELECTOR);
  if (!button?.disabled) return button?.click();
  // Update stays disabled while the only change is text that is still in its field.
  const isUpdate = window.Htx.annotationStore.selected.exists;
  if (validateForm(getForm()) && isUpdate) window.Htx.updateAnnotation();
}

function handleKeyDown(event) {
  const dialogs = [...document.querySelectorAll('[role="dialog"]')];
  if (!getForm() || event.isComposing || dialogs.some((dialog) => dialog.checkVisibility())) return;
  const isTextField = event.target.matches('input[name="concept"], input[name="comment"]');
  const hasNoEnterAction = event.target.matches('body, input[type="radio"]');
  const hasModifier = event.ctrlKey || event.metaKey;
  if (event.key === "Escape" && isTextField) {
    event.target.blur();
  } else if (event.key === "Enter" && (isTextField || hasNoEnterAction || hasModifier)) {
    event.preventDefault();
    event.stopImmediatePropagation();
    if (!event.repeat) submitForm();
  }
}

let wasNameVisible = false;
let wasQueueEmpty = false;
let lastVerdict;

function handleMutation() {
  const controls = getForm();
  document.body.classList.toggle("interp-form", Boolean(controls));
  const verdict = controls?.get("verdict")?.selectedValues()[0];
  if (verdict !== lastVerdict) clearFormError();
  lastVerdict = verdict;
  const nameField = controls && document.querySelector('input[name="concept"]');
  const isNameVisible = Boolean(nameField?.checkVisibility());
  if (isNameVisible && !wasNameVisible) nameField.focus();
  wasNameVisible = isNameVisible;
  if (isQueueEmpty() && !wasQueueEmpty) refreshPage().catch(console.warn);
  if (!isQueueEmpty()) document.querySelector(".lsf-editor > .interp-status")?.remove();
  wasQueueEmpty = isQueueEmpty();
}

async function pollForever() {
  // A failed request, as during a restart of the server, is repeated at the next poll.
  await refreshPage().catch(console.warn);
  setTimeout(pollForever, POLL_MILLISECONDS);
}

document.head.append(createElement("style", {}, STYLE));
window.addEventListener("click", handleClick, true);
window.addEventListener("input", clearFormError, true);
window.addEventListener("keydown", handleKeyDown, true);
new MutationObserver(handleMutation).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["style"],
});
pollForever();
