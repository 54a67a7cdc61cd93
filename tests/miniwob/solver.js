// The scripted solver. It reads the task's own markup, and knows nothing of what the kit offers.
// It returns the right next actions in page order, each as a verb, the middle of its element and a text.
(task) => {
  const goal = core.getUtterance();
  const all = (selector) => [...document.querySelectorAll(selector)];
  const [first, second] = [...goal.matchAll(/"(.*?)"/g)].map((match) => match[1]);
  const named = goal.match(/^Select (.*?)( from the list)? and click Submit\.$/)?.[1];
  const clicks = (selector, text) => all(selector).filter((e) => !text || e.textContent === text).map((e) => ["click", e]);
  const fills = (texts) => all("#area input").map((e, i) => ["fill", e, texts[i]]).filter(([, e, text]) => e.value !== text);
  const thenSubmit = (actions) => (actions.length ? actions : clicks("#area button"));
  const ticks = (names) =>
    all("#area input")
      .filter((e) => e.checked !== names.includes(e.parentElement.textContent) && !(e.type === "radio" && e.checked))
      .map((e) => [e.checked ? "uncheck" : "check", e]);

  const solvers = {
    "click-button": () => clicks("#area button", first),
    "click-link": () => clicks(".alink", first),
    "click-dialog-2": () => (first === "x" ? clicks(".ui-dialog-titlebar-close") : clicks(".ui-dialog button", first)),
    "click-tab": () => clicks("#area a", goal.match(/Tab #\d/)[0]),
    "click-option": () => thenSubmit(ticks([named])),
    "click-checkboxes": () => thenSubmit(ticks(named.split(", "))),
    "choose-list": () => thenSubmit(all("select").filter((e) => e.value !== named).map((e) => ["select", e, named])),
    "enter-text": () => thenSubmit(fills([first])),
    "enter-password": () => thenSubmit(fills([first, first])),
    "login-user": () => thenSubmit(fills([first, second])),
  };
  return solvers[task]().map(([verb, e, text]) => {
    const box = e.getBoundingClientRect();
    return [verb, box.x + box.width / 2, box.y + box.height / 2, text ?? null];
  });
}
