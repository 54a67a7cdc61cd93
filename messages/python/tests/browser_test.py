"""Runs the browser kit in Chromium, against the toy behind a gateway that records."""

import asyncio
import random
import shutil
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright
from support_test import BINARY, Server, feedback_in

import s1q
from s1q.browser import Agent, AsyncAgent
from s1q.browser._agent import Run, _look, _task

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium") or sys.exit("install Chromium")
SECRET = "tr0ub4dor &3"
PAGES = {}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            time.sleep(0.3)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(("<!doctype html>" + PAGES.get(self.path.partition("?")[0], "")).encode())

    def log_message(self, *_):
        pass


def setUpModule():
    global server, client, browser, site, other_site
    server = unittest.enterModuleContext(Server())
    client = unittest.enterModuleContext(s1q.Client(server.url))
    pages = unittest.enterModuleContext(ThreadingHTTPServer(("127.0.0.1", 0), Site))
    threading.Thread(target=pages.serve_forever, args=[0.01], daemon=True).start()
    unittest.addModuleCleanup(pages.shutdown)
    site, other_site = (f"http://{host}:{pages.server_port}" for host in ("127.0.0.1", "localhost"))
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    playwright = unittest.enterModuleContext(sync_playwright())
    browser = unittest.enterModuleContext(playwright.chromium.launch(executable_path=PROGRAM, args=[only_loopback]))


def labels(view):
    return [action.label for action in view.actions]


class KitTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.page = cls.enterClassContext(browser.new_context(viewport={"width": 800, "height": 600})).new_page()

    def show(self, html):
        PAGES["/"] = html
        self.page.goto(site)

    def look(self, goal="Go on", form="plain", values=None, secrets=None):
        """The view of a first step, without the model."""
        with self.assertRaises(StopIteration) as end:
            _look(Run([self.page]), _task(self.page, goal, values, secrets, None), form).send(None)
        return end.exception.value[0]

    def play(self, *script, goal="Go on", form="plain", **options):
        """Has the fallback take the actions with these labels, or those that these functions give, and then leave."""
        moves = iter(script)

        def fallback(view):
            move = next(moves, None)
            return move(view) if callable(move) else move

        return Agent(client, form=form, confidence=1, fallback=fallback).run(self.page, goal, **options)


class ReadingTest(KitTest):
    FORM = """<title>Sign up</title><h1>Join</h1><p>It is <b>free</b>.</p><form>
        <label for=e>Email</label><input id=e><p>City: <input value=Oslo></p>
        <label><input type=checkbox> I agree</label>
        <select aria-label=Plan><option>Free<option>Paid<option disabled>Gold</select>
        <button>Submit</button><button disabled>Undo</button></form>"""

    def test_the_plain_form(self):
        self.show(self.FORM)
        view = self.look('Live in "Lima"', values={"email": "a@example.org"})
        state = ["Heading Join", "Text It is free.", "Edit Email: empty", "Edit City: Oslo"]
        state += ["CheckBox I agree: unchecked", "Select Plan: Free", "Button Submit", "Button Undo (disabled)"]
        self.assertEqual(view.state.splitlines(), [f"- {line}" for line in state])
        fills = ["Fill Email", 'Fill Email with "Lima"', "Fill City with email", 'Fill City with "Lima"']
        self.assertEqual(labels(view), [*fills, "Check I agree", "Select Paid in Plan", "Submit", "Abstain"])

    def test_cua_s1s_form_as_the_model_reads_it(self):
        self.show(self.FORM)
        job = s1q._jobs.encode(self.look("Sign up", "cua-s1", {"email": "a@example.org"}).job)
        prompt = subprocess.check_output([BINARY, "prompt", "--model", "demo", "-"], input=job).decode()
        for part in [
            "# Sign up\n\nSource record:\n  [ent_0] email: a@example.org\n\n",
            '- Edit "City" value="Oslo"\n- CheckBox "I agree" checked=false\n',
            "A. Edit \"Email\" -> fill (with entity 'ent_0')\n",
            'C. CheckBox "I agree" -> check\nD. Select "Plan: Paid" -> select\nE. Button "Submit" -> click\n',
            'F. Button "Finish - task complete" -> done\n',
        ]:
            self.assertIn(part, prompt)

    def test_controls_as_sites_make_them(self):
        PAGES["/frame"] = "<button>Framed</button>"
        self.show("""<span style="cursor:pointer"><b>Scripted</b></span><a href=#><img alt=Home width=9 height=9></a>
            <button style="opacity:0">Hovered</button><div role=tab aria-selected=true><a href=#>One</a></div>
            <input type=checkbox id=c hidden><label for=c>Styled</label><div role=switch aria-checked=true>Dark</div>
            <details><summary>More</summary>Folded<button>Inside</button></details>
            <div><template shadowrootmode=open><button><slot></slot></button></template>Shadowed</div>
            <p hidden>Gone <a href=#>Gone</a></p><p style="visibility:hidden">Gone</p><input type=hidden value=Gone>
            <input name=Gone style="opacity:0"><input name=Gone style="position:absolute;left:-999px">
            <iframe src=/frame></iframe><iframe src=/frame hidden></iframe>""")
        view = self.look()
        wanted = "Click Scripted,Click Home,Click Hovered,Click One,Check Styled,Uncheck Dark,Click More,Click Shadowed"
        self.assertEqual(labels(view), [*wanted.split(","), "Click Framed", "Abstain"])
        self.assertNotRegex(view.state, "Gone|Folded")

    def test_only_a_dialog_is_offered_while_it_is_open(self):
        for dialog in [
            "<dialog id=d><button>OK</button></dialog><script>d.showModal()</script>",
            "<div style='position:fixed;inset:0;z-index:5'><button>OK</button></div>",
            "<div style='position:fixed;inset:0;z-index:5'></div><p style='position:fixed;z-index:6'><button>OK",
        ]:
            self.show("<p>Behind <button>Behind</button></p>" + dialog)
            self.assertEqual(self.look().state, "- Button OK")

    def test_twins_are_told_apart(self):
        for html, wanted in [
            ("<ul><li><a href=#>Tea</a><button>Add</button><li><a href=#>Jam</a><button>Add</button>", ["Tea", "Jam"]),
            ("<h2>Tea</h2><button>Add</button><h2>Jam</h2><button>Add</button>", ["Tea", "Jam"]),
            ("<div>Tea<p><button>Add</button></div><div>Jam<p><button>Add</button></div>", ["Tea", "Jam"]),
            ("<button>Add</button><button>Add</button>", ["#1", "#2"]),
            ("<p>Tea <button>Add</button><p>Tea <button>Add</button>", ["#1", "#2"]),
        ]:
            self.show(html)
            adds = [label for label in labels(self.look()) if "Add" in label]
            self.assertEqual(adds, [f"Click Add ({context})" for context in wanted], html)


class LongPageTest(KitTest):
    VERBS = ("View", "Edit", "Delete")

    def show_orders(self, row="<tr><td>{}<td>{}<td>{} items<td>{}", around="<table>{}</table>"):
        first, last = "Ada Bo Cy Di Éd Flo Gus Hal Io Jo".split(), "Ash Elm Fir Oak Yew Box Bay Fig Gum Ivy".split()
        self.names = random.Random(0).sample([f"{a} {b}" for a in first for b in last], 100)
        rows = [
            row.format(
                f"Order {n}",
                name,
                101 - n,
                "".join(f"<button onclick=\"document.title='{verb} {n}'\">{verb}</button>" for verb in self.VERBS),
            )
            for n, name in enumerate(self.names, 1)
        ]
        self.show(f"<h1>Orders</h1><a href=#>Help</a>{around.format(''.join(rows))}<button>Save</button>")

    def check_offered(self, goal, verb, number):
        view = self.look(goal)
        self.assertLessEqual(len(view.actions), 26)
        self.assertLess(len(view.state), 4000)
        self.assertEqual(len(set(labels(view))), len(view.actions))
        self.assertIn(f"Click {verb} (Order {number}, {self.names[number - 1]})", labels(view), goal)
        self.assertIn("Click Save", labels(view))

    def test_the_named_control_is_offered_whichever_of_100_rows_it_is_in(self):
        self.show_orders()
        for number, name in enumerate(self.names, 1):
            verb = self.VERBS[number % 3]
            goal = f"{verb} order {number}" if number % 2 else f"{verb} the order of {name.upper().replace('É', 'E')}"
            self.check_offered(goal, verb, number)

    def test_so_it_is_in_cards_and_by_its_place(self):
        self.show_orders("<div><div><h3>{}</h3><p>{}</p><p>{} items</p></div><div>{}</div></div>", "<main>{}</main>")
        self.check_offered(f"Remove what {self.names[86]} bought", "Delete", 87)
        self.check_offered("Edit the last one", "Edit", 100)

    def test_the_job_fits_one_prompt_and_the_right_row_is_clicked(self):
        self.show_orders()
        run = self.play(
            f"Click Delete (Order 93, {self.names[92]})", goal="Delete order 93", form="cua-s1", max_steps=1
        )
        self.assertNotIn("x_rounds", run.steps[0].result["next"].raw)
        self.assertEqual((self.page.title(), run.end), ("Delete 93", "out_of_steps"))

    def test_every_control_can_be_reached(self):
        self.show("".join(f"<a href=#>Link {n}</a> " for n in range(40)))
        views = [step.view for step in self.play("Show other controls").steps]
        self.assertEqual(len({label for view in views for label in labels(view) if "Link" in label}), 40)

    def test_a_long_list_offers_the_named_option_and_leaves_room_for_the_rest(self):
        self.show(f"<select>{''.join(f'<option>Land {n}' for n in range(250))}</select><a href=#>Next</a>")
        self.assertLessEqual({"Select Land 201", "Click Next"}, set(labels(self.look("Choose land 201"))))


class ActingTest(KitTest):
    def test_each_kind_of_action(self):
        self.show("""<form action=/found><input type=checkbox name=a id=a><label for=a>A</label>
            <label><input type=checkbox name=b checked>B</label><label><input type=radio name=c>C</label>
            <select name=d multiple><option selected>x<option>y</select><input name=q placeholder=Search></form>""")
        script = ["Check A", "Uncheck B", "Check C", "Select y in d", 'Fill Search with "tea"', "Press Enter in Search"]
        run = self.play(*script, goal="Look for 'tea'", until=lambda page: "/found" in page.url)
        self.assertEqual((run.end, self.page.url), ("reached", site + "/found?a=on&c=on&d=x&d=y&q=tea"))

    def test_the_next_step_waits_for_a_request_and_follows_a_new_tab(self):
        PAGES["/tab"] = "<h1>Tab</h1>"
        self.show(
            """<button onclick="fetch('/slow').then(() => this.outerHTML = '<a href=/tab target=_blank>Go</a>')">Load"""
        )
        run = self.play("Click Load", "Click Go", "Abstain")
        self.assertEqual((run.end, run.page.url), ("stopped", site + "/tab"))
        self.assertEqual(run.steps[2].view.state, "- Heading Tab\nDone so far:\n- Click Load\n- Click Go")
        run.page.close()

    def test_a_page_that_changes_meanwhile_never_gets_another_rows_click(self):
        def row(name, age):
            return f"<li><p>{name}<p>{age} s ago<p><button onclick=\"document.title='{name}'\">Delete</button>"

        for before, label, after, clicked in [
            (row("Tea", 1) + row("Jam", 2), "Click Delete (Jam, 2 s ago)", row("Jam", 3) + row("Ham", 1), "Jam"),
            (row("Tea", 1) + row("Jam", 2), "Click Delete (Jam, 2 s ago)", row("Tea", 1) + row("Ham", 2), ""),
            (row("Tea", 1), "Click Delete", row("Ham", 1), ""),
        ]:
            self.show(before)

            def change(_, after=after, label=label):
                self.page.evaluate("html => document.body.innerHTML = html", after)
                return label

            step = self.play(change, max_steps=1).steps[0]
            self.assertEqual((self.page.title(), step.error is None), (clicked, bool(clicked)))

    def test_the_fallback_is_asked_only_below_the_confidence_and_its_answer_is_recorded(self):
        self.show("<a href=#inbox>Inbox</a> <a href=#help>Help</a>")
        before = feedback_in(server.recording)
        agent = Agent(client, form="plain", confidence=0.5, fallback=self.fail)
        self.assertEqual(agent.run(self.page, "Open Help", until=lambda page: "#help" in page.url).end, "reached")
        self.assertEqual(Agent(client, confidence=1).run(self.page, "Open Inbox").end, "unsure")
        self.assertTrue(self.play("Click Inbox", goal="Open Help").steps[0].by_fallback)
        self.assertEqual(feedback_in(server.recording), [*before, {"next": "Click Inbox"}])
        with self.assertRaisesRegex(ValueError, "one of view.actions"):
            self.play("Click Nothing")


class SecretsTest(KitTest):
    def test_what_a_secret_field_holds_is_never_shown(self):
        self.show("""<input id=p type=password value=LEAK><input autocomplete=cc-number value=LEAK>
            <input name=apiKey value=LEAK><label>PIN <input value=LEAK></label><input type=hidden value=LEAK>
            <input style="-webkit-text-security:disc" value=LEAK><button aria-labelledby=p>Go</button>
            <label>Private key <textarea>LEAK</textarea></label><a href="/?token=LEAK">Link</a>""")
        first = self.look()
        self.page.evaluate("p.type = 'text'")
        for view in (first, self.look(), self.look(form="cua-s1")):
            self.assertNotIn("LEAK", repr(view) + repr(view.job))
            self.assertEqual(view.state.count("(hidden)"), 6)

    def test_a_secret_is_typed_but_reaches_no_job_or_recording(self):
        self.show(f"""<title>{SECRET}</title><input placeholder=Search><input type=password id=p placeholder=Word
            oninput="echo.textContent = `${{this.value.toUpperCase()}} ${{encodeURIComponent(this.value)}}`">
            <p id=echo></p><button>{"x" * 72} {SECRET}</button><p>4111 1111 1111 1111</p>""")
        secrets = {"password": SECRET, "card": "4111111111111111"}
        for form in ("plain", "cua-s1"):
            self.page.fill("#p", "")
            run = self.play("Fill Word with password", goal=f'Use "{SECRET}"', form=form, secrets=secrets)
            self.assertEqual(self.page.input_value("#p"), SECRET)
            self.assertIn("<password> <password>", run.steps[1].view.state)
            self.assertNotRegex(repr(run) + server.recording.read_text(), "(?i)tr0ub|4111 1111")
            self.assertEqual([label for label in labels(run.steps[0].view) if "Search" in label], ["Click Search"])

    def test_so_is_one_that_the_caller_put_into_the_goal_or_the_values(self):
        self.show("<input placeholder=User><input type=password id=p placeholder=Word>")
        for goal, values in [(f'Sign in as "bo" with password "{SECRET}"', {}), ("Sign in", {"password": SECRET})]:
            self.page.fill("#p", "")
            run = self.play("Fill Word with password", goal=goal, values=values, form="cua-s1")
            self.assertEqual(self.page.input_value("#p"), SECRET)
            self.assertNotIn("tr0ub", repr(run) + server.recording.read_text())

    def test_what_counts_as_a_secret_in_a_goal(self):
        self.show("")
        for goal, wanted in {
            "Log in as bo, password: swordfish.": "Log in as bo, password: <password>.",
            "Use the password hunter2 and go on": "Use the password <password> and go on",
            "My Password is 'open sesame'": "My Password is '<password>'",
            'Type "abc" into the password field': 'Type "<password>" into the password field',
            "Enter p@ssword as the passphrase": "Enter <passphrase> as the passphrase",
            'Old password "abc", new password "xyz"': 'Old password "<old password>", new password "<new password>"',
            "Pay with card number 4111 1111 1111 1111, CVV 123": "Pay with card number <card number>, CVV <cvv>",
            "Set the API key to sk-0123456789abcdef": "Set the API key to <api key>",
            'Click "Forgot password" "Next"': None,
            'Reset the password of "bo" on the password page': None,
            'Pin "Report 2024" and delete the token "ci-2"': None,
            'Click "Help" in the password dialog': None,
        }.items():
            self.assertEqual(self.look(goal).goal, wanted or goal)

    def test_a_secret_is_offered_only_to_its_own_site_and_fields(self):
        PAGES["/login"] = "<input type=password placeholder=Password>"
        self.show(f"""<input placeholder="API key"><input placeholder="API key hint">
            <iframe src={other_site}/login></iframe><a href={other_site}/login>Away</a>""")
        secrets = {"Password": SECRET, "API key": "k-123456"}
        here, away = self.play("Click Away", secrets=secrets).steps
        self.assertEqual([label for label in labels(here.view) if "Fill" in label], ["Fill API key"])
        self.assertEqual(labels(away.view), ["Click Password", "Abstain"])
        self.assertIn("Fill Password", labels(self.play(secrets=secrets, origins=[other_site]).steps[0].view))


class AsyncTest(unittest.TestCase):
    def test_the_async_agent(self):
        async def fallback(view):
            return view.actions[0]

        async def drive():
            async with s1q.AsyncClient(server.url) as client, async_playwright() as playwright:
                page = await (await playwright.chromium.launch(executable_path=PROGRAM)).new_page()
                await page.set_content("<button onclick=\"document.title='Done'\">Go</button>")
                agent = AsyncAgent(client, confidence=1, fallback=fallback)
                return await agent.run(page, "Go", until=lambda page: page.title())

        with ThreadPoolExecutor() as thread:  # this one has the blocking API's event loop
            run = thread.submit(asyncio.run, drive()).result()
        self.assertEqual((run.end, [step.action.label for step in run.steps]), ("reached", ["Click Go"]))


if __name__ == "__main__":
    unittest.main()
