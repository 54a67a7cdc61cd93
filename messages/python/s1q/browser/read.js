// Lists a frame's visible text and controls in page order, as JSON. _model.py has the fields.
// The controls' elements stay behind in the frame, for the action that follows.
(secretWords) => {
  const kept = (window[Symbol.for("s1q")] ??= { secret: new WeakSet() });
  const INPUTS = {
    checkbox: "CheckBox", radio: "RadioButton", button: "Button", submit: "Button", reset: "Button", image: "Button",
    file: "File",
  };
  const TAGS = { BUTTON: "Button", SUMMARY: "Button", TEXTAREA: "Edit", SELECT: "Select" };
  const ROLES = {
    button: "Button", link: "Link", checkbox: "CheckBox", switch: "CheckBox", menuitemcheckbox: "CheckBox",
    radio: "RadioButton", menuitemradio: "RadioButton", tab: "Tab", menuitem: "MenuItem", option: "ListItem",
    treeitem: "TreeItem", combobox: "ComboBox",
  };
  const OPAQUE = "script, style, noscript, template, iframe, textarea, select, svg, video, audio, canvas";
  const NATIVE = "input, textarea, select";
  const ROW = "tr, li, article, fieldset, [role=row], [role=listitem], [role=group], [role=radiogroup]";
  const ALERT = "[role=alert], [role=status]", HEADING = "h1, h2, h3, h4, h5, h6, [role=heading]";
  const VISIBLE = { opacityProperty: true, visibilityProperty: true };
  const SECRET_USE = /password|one-time-code|cc-(number|csc|exp)/i;
  const SECRET_WORDS = new RegExp(secretWords, "i");

  const tidy = (text) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, 4000);
  const childrenOf = (e) => (e.assignedNodes?.().length ? e.assignedNodes() : (e.shadowRoot ?? e).childNodes);
  const isAbsent = (e, style) => style.display === "none" || e.inert || e.ariaHidden === "true";
  const isLabel = (e) => e.tagName === "LABEL" && e.control !== null;
  const isEditor = (e) => e.isContentEditable && !e.parentElement?.isContentEditable;

  // It never reads what was typed, so a field's value cannot become part of a name.
  function textOf(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches(NATIVE) || isEditor(node)) return "";
    const style = getComputedStyle(node);
    if (isAbsent(node, style)) return "";
    if (node.matches(OPAQUE)) return ` ${node.ariaLabel ?? node.querySelector("title")?.textContent ?? ""} `;
    const text = node.ariaLabel || node.alt || [...childrenOf(node)].map(textOf).join("");
    return style.display === "inline" && node.tagName !== "BR" && !node.alt ? text : ` ${text} `;
  }

  function nameOf(e) {
    const isInputButton = e.tagName === "INPUT" && INPUTS[e.type] === "Button";
    const names = [
      () => (e.ariaLabelledByElements ?? []).map((label) => textOf(label) || label.ariaLabel).join(" "),
      () => e.ariaLabel,
      () => [...(e.labels ?? [])].map(textOf).join(" "),
      () => (isInputButton ? e.alt || e.value || { submit: "Submit", reset: "Reset" }[e.type] : textOf(e)),
      () => e.title || e.querySelector("[title]")?.title,
    ];
    for (const name of names) {
      const text = tidy(name());
      if (text) return text;
    }
    return "";
  }

  function roleOf(e, style, outer) {
    if (e.tagName === "INPUT") return INPUTS[e.type] ?? "Edit";
    if (isEditor(e)) return "Edit";
    const role = (e.matches(NATIVE) ? null : ROLES[e.role]) ?? TAGS[e.tagName] ?? (e.matches("a[href]") && "Link");
    if (role || outer.control || isLabel(e) || e === document.body) return role;
    // Scripts make any element a control, and the pointer's shape is the only sign of that.
    if (e.onclick || (style.cursor === "pointer" && outer.cursor !== "pointer")) {
      return e.tagName === "A" || style.textDecorationLine.includes("underline") ? "Link" : "Button";
    }
  }

  function isShown(e) {
    const box = e.getBoundingClientRect();
    const isOnPage = box.right + scrollX > 0 || document.dir === "rtl";
    return box.width > 1 && box.height > 1 && isOnPage && e.checkVisibility({ visibilityProperty: true });
  }

  // A styled checkbox is often hidden, and its label takes the click. A transparent button is one that shows under
  // the pointer, but a transparent field is a trap for robots.
  function targetOf(e, role, style) {
    const labels = e.matches("[type=checkbox], [type=radio]") ? [...(e.labels ?? [])] : [];
    const opaque = [e, ...labels].find((each) => isShown(each) && each.checkVisibility(VISIBLE));
    return opaque ?? (isShown(e) && role !== "Edit" && style.pointerEvents !== "none" ? e : null);
  }

  const nodes = [], elements = [], frames = new Set(), sources = new Map(), ids = new Map();
  const idOf = (e) => ids.get(e) ?? ids.set(e, ids.size).get(e);
  let line = null; // the text node that inline text still joins

  function addText(text, outer) {
    if (!line && !text.trim()) return;
    if (!line) nodes.push((line = { role: outer.role, name: "", path: outer.path, row: outer.row }));
    line.name += text;
  }

  function addControl(e, role, target, outer) {
    const name = nameOf(e), box = target.getBoundingClientRect();
    if (name === outer.control?.name && !e.matches(NATIVE)) return outer.control; // such as the link that fills a tab
    const node = {
      role, name, path: [...outer.path, idOf(e)], row: outer.row, element: elements.push(target) - 1,
      box: [box.x, box.y, box.width, box.height].map(Math.round),
      in_view: box.bottom > 0 && box.top < innerHeight,
      opens_tab: e.target === "_blank",
      disabled: e.matches(":disabled") || e.ariaDisabled === "true" || role === "File",
    };
    if (role === "CheckBox" || role === "RadioButton") node.checked = e.checked ?? e.ariaChecked === "true";
    const isOpen = e.tagName === "SUMMARY" ? String(e.parentElement.open) : e.ariaExpanded;
    if (e.ariaSelected === "true" || e.ariaPressed === "true") node.mark = "selected";
    else if (isOpen && role !== "Tab") node.mark = isOpen === "true" ? "expanded" : "collapsed";
    if (role === "Select") {
      const usable = [...e.options].filter((option) => !option.matches(":disabled") && !option.hidden);
      node.value = [...e.selectedOptions].map((option) => tidy(option.label)).join(", ");
      node.options = usable.filter((option) => !option.selected).map((option) => [option.index, tidy(option.label)]);
    }
    if (role === "Edit") {
      const hasButton = [...(e.form?.elements ?? [])].some((other) => other.type === "submit");
      node.read_only = Boolean(e.readOnly);
      node.takes_enter = e.tagName === "INPUT" && !hasButton && e.getRootNode().activeElement === e;
    }
    sources.set(node, e);
    nodes.push(node);
    line = null;
    return node;
  }

  function walk(e, outer) {
    const style = getComputedStyle(e), role = roleOf(e, style, outer);
    const isCovered = outer.isCovered && heightOf(style) < floor;
    const target = role && !isCovered && !e.inert && e.ariaHidden !== "true" && targetOf(e, role, style);
    const control = target ? addControl(e, role, target, outer) : outer.control;
    if (e.tagName === "IFRAME" && !isCovered && !isAbsent(e, style) && isShown(e)) frames.add(e);
    if (isAbsent(e, style) || e.matches(OPAQUE) || role === "Edit") return;
    const isBlock = !["inline", "contents"].includes(style.display) || e.tagName === "BR";
    const isSeen = style.display === "contents" ? outer.isSeen : e.checkVisibility(VISIBLE);
    const inner = {
      control,
      isCovered,
      isSeen,
      cursor: style.cursor,
      path: [...outer.path, idOf(e)],
      row: e.matches(ROW) ? idOf(e) : outer.row,
      role: e.matches(ALERT) ? "Alert" : e.matches(HEADING) ? "Heading" : outer.role,
      isName: outer.isName || isLabel(e),
    };
    const showsText = isSeen && !isCovered && !control && !inner.isName && !(e.tagName === "DETAILS" && !e.open);
    if (isBlock) line = null;
    for (const child of childrenOf(e)) {
      if (child.nodeType === Node.ELEMENT_NODE) walk(child, inner);
      else if (child.nodeType === Node.TEXT_NODE && showsText) addText(child.data, inner);
    }
    if (isBlock) line = null;
  }

  // A field without a label is named by the text beside it, as a person would read it.
  function nameByNeighbour(node, at) {
    const e = sources.get(node), beside = nodes[at + (node.checked === undefined ? -1 : 1)];
    if (beside?.role === "Text" && beside.name.length <= 60 && e.matches(NATIVE) && !e.placeholder) {
      const startsRow = node.row !== null && beside.row === node.row && nodes[at - 2]?.row !== node.row;
      if (beside.path.includes(node.path.at(-2)) || (startsRow && node.checked === undefined)) {
        [node.name, beside.name] = [beside.name.replace(/\s*:$/, ""), ""];
      }
    }
    node.name ||= tidy(e.placeholder) || tidy(e.getAttribute("name"));
  }

  // What a secret field holds never leaves the page, even after "show password" has changed its type.
  function readValue(node) {
    const e = sources.get(node), value = e.value ?? e.innerText;
    const words = [node.name, e.getAttribute("name"), e.id].join(" ").replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[_-]/g, " ");
    const isMasked = e.type === "password" || (getComputedStyle(e).webkitTextSecurity ?? "none") !== "none";
    if (isMasked || SECRET_USE.test(e.getAttribute("autocomplete") ?? "") || SECRET_WORDS.test(words)) kept.secret.add(e);
    node.secret = kept.secret.has(e);
    node.password = isMasked;
    node.value = node.secret ? (value ? "(hidden)" : "") : tidy(value);
  }

  // What lies under a dialog's backdrop takes no clicks, so only what is stacked at least as high is listed.
  const heightOf = (style) => (style.position === "static" ? 0 : Number(style.zIndex) || 0);
  const backdrop = document.elementsFromPoint(innerWidth / 2, innerHeight / 2).find((e) => {
    const style = getComputedStyle(e);
    const fillsView = e.offsetWidth >= 0.9 * innerWidth && e.offsetHeight >= 0.9 * innerHeight;
    return fillsView && style.position === "fixed" && heightOf(style) > 0;
  });
  const floor = backdrop ? heightOf(getComputedStyle(backdrop)) : 0;
  const modal = [...document.querySelectorAll("dialog:modal")].at(-1), root = modal ?? document.body;
  if (root) walk(root, { path: [], row: null, role: "Text", isCovered: floor > 0 && !modal });
  for (const node of nodes) node.name = tidy(node.name);
  nodes.forEach((node, at) => sources.has(node) && !node.name && nameByNeighbour(node, at));
  nodes.filter((node) => node.role === "Edit").forEach(readValue);
  Object.assign(kept, { elements, frames });
  const page = document.scrollingElement;
  return JSON.stringify({
    nodes: nodes.filter((node) => node.name || sources.has(node)),
    title: tidy(document.title),
    continues: Boolean(page) && page.scrollTop + innerHeight < page.scrollHeight - 50,
  });
}
