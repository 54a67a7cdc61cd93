"""Runs the package over NATS, against real processes."""

import asyncio
import base64
import io
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from contextlib import aclosing, nullcontext
from pathlib import Path

import nats
from PIL import Image
from support_test import BINARY, DONE, PAGES, PATIENCE, ROOT, SCREENSHOT, Processes, free_address, noise, opening

import s1q


class Fleet(Processes):
    """A broker and a worker with the toy, on loopback."""

    def __init__(self, *queue_flags, permissions=None):
        super().__init__()
        self.address = free_address()
        self.permissions = ["--broker-config", permissions] if permissions else []
        self.queue_flags = ["--queue-partitions", "2", *queue_flags]
        self.url = self.url_of("agent")
        self.start_broker()
        flags = "--model demo --device cpu --http 0 --threads 1 --cache-bytes 16MiB".split()
        self.start("ready for jobs", "worker", "--nats", self.url_of("worker"), *flags, *self.queue_flags)

    def url_of(self, user):
        return f"nats://{user}:secret@{self.address}" if self.permissions else f"nats://{self.address}"

    def start_broker(self):
        flags = ["--listen", self.address, "--store", self.folder / "store", *(self.permissions or self.queue_flags)]
        self.broker = self.start("the broker is ready", "broker", *flags)

    def operate(self, *args):
        subprocess.run([BINARY, *args, "--nats", self.url_of("operator")], check=True, capture_output=True)


class FleetTest(unittest.IsolatedAsyncioTestCase):
    """Has the rights of an agent, and no more."""

    flags = ()
    permissions = ROOT / "ops/deploy/nats/permissions.conf"

    @classmethod
    def setUpClass(cls):
        cls.fleet = Fleet(*cls.flags, permissions=cls.permissions)
        cls.addClassCleanup(cls.fleet.close)

    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.client = s1q.AsyncClient(self.fleet.url)
        self.addAsyncCleanup(self.client.close)

    def pause(self):
        self.fleet.operate("pause")
        self.addCleanup(self.fleet.operate, "resume")

    async def plain_connection(self):
        connection = await nats.connect(self.fleet.url)
        self.addAsyncCleanup(connection.close)
        return connection

    async def until_stream_holds(self, stream, count):
        jetstream = (await self.plain_connection()).jetstream()
        for _ in range(PATIENCE * 50):
            if (await jetstream.stream_info(stream)).state.messages == count:
                return
            await asyncio.sleep(0.02)
        self.fail(f"{stream} never held {count} messages")

    async def watch(self, subject):
        connection = await self.plain_connection()
        subscription = await connection.subscribe(subject)
        await connection.flush()
        return subscription

    async def next_code(self, results):
        return json.loads((await results.next_msg(PATIENCE)).data).get("error", {}).get("code")


class AnswersTest(FleetTest):
    async def test_answers_equal_those_to_the_same_request_written_by_hand(self):
        options = {"z": "Café", "10": None, "2": {"b": 1.0, "a": 2}}
        questions = {
            "next": s1q.Choice("Go", options, {"z": s1q.Element("textbox", "fill", "name")}),
            "done": s1q.Noul(None, true="Saved"),
            "risk": s1q.Score({"goal": "Rate"}, ("low", "high")),
            "plain": {"type": "noul"},
        }
        result = await self.client.decide(s1q.Job({"y": [1], "x": "é"}, questions, app="Mail", model="demo", id="j"))
        request = """{"x_app": "Mail", "state": {"y": [1], "x": "é"}, "questions": {
            "next": {"type": "choice", "instructions": "Go", "criteria": {"z": "Café", "10": null, "2": {"b": 1.0, "a": 2}},
                     "x_elements": {"z": {"role": "textbox", "action": "fill", "entity": "name"}}},
            "done": {"type": "noul", "criteria": {"true": "Saved"}},
            "risk": {"type": "score", "instructions": {"goal": "Rate"}, "criteria": ["low", "high"]},
            "plain": {"type": "noul"}}}"""  # noqa: E501
        submit = [BINARY, "submit", "--nats", self.fleet.url, "-"]
        wanted = json.loads(subprocess.run(submit, input=request.encode(), capture_output=True, check=True).stdout)
        self.assertEqual(result.raw["answers"], wanted["answers"])
        self.assertEqual(list(result["next"].probabilities), ["z", "10", "2"])
        self.assertEqual(
            (result["done"].noul, result["risk"].score),
            (wanted["answers"]["done"]["noul"], wanted["answers"]["risk"]["score"]),
        )
        self.assertEqual((result.id, result.input_tokens, result.warnings), ("j", wanted["usage"]["input_tokens"], []))
        with self.assertRaisesRegex(AttributeError, "a noul has no choice"):
            _ = result["done"].choice

    async def test_every_form_of_a_picture_gives_one_answer(self):
        data = SCREENSHOT.read_bytes()
        url = "data:image/png;base64," + base64.b64encode(data).decode()
        forms = [data, SCREENSHOT, str(SCREENSHOT), url, [memoryview(data)], Image.open(io.BytesIO(data))]
        results = await asyncio.gather(*(self.client.decide(s1q.Job(None, DONE, images=form)) for form in forms))
        self.assertEqual(len({result["done"].noul for result in results}), 1)
        self.assertTrue(results[0].model.endswith(":multimodal"))

    async def test_pictures_go_with_text_and_with_each_other(self):
        picture = Image.new("CMYK", (64, 64))
        jobs = [s1q.Job(state, DONE, images=[picture] * count) for state, count in ((None, 1), ("s", 1), (None, 2))]
        alone, with_text, two = [(await self.client.decide(job)).input_tokens for job in jobs]
        self.assertTrue(alone < with_text < two)

    async def test_a_large_body_goes_through_the_store_of_its_priority(self):
        for priority, store in (("live", "OBJ_S1Q_BODIES"), ("bulk", "OBJ_S1Q_BODIES_BULK")):
            self.pause()
            call = asyncio.create_task(self.client.decide(s1q.Job(None, DONE, images=noise(), priority=priority)))
            await self.until_stream_holds(store, 3)  # two chunks and their description
            self.fleet.operate("resume")
            self.assertGreater((await call).input_tokens, 196)
            await self.until_stream_holds(store, 0)

    async def test_an_episode_reuses_its_prompts(self):
        episode = self.client.episode()
        results = [await episode.decide(opening("Help", episode="other")) for _ in range(3)]
        self.assertEqual({result.episode for result in results}, {episode.name})
        self.assertGreater(results[-1].cached_tokens, 0)

    async def test_a_bad_job_names_its_fault(self):
        for job, detail in [
            (s1q.Job("s", {"q": {"type": "box"}}), "questions.q"),
            (s1q.Job("s", DONE, model="absent"), "absent"),
            (s1q.Job("s", DONE, episode="a.b"), "episode"),
            (s1q.Job("s", DONE, priority="urgent"), "priority"),
            (s1q.Job("s", DONE, traceparent="a\r\nb: c"), "one line"),
            (s1q.Job("s", {"q": s1q.Choice("", {"a", "b"})}), "a list of strings"),
            (s1q.Job("s", {"q": s1q.Choice("", ["OK", "OK"])}), "twice"),
            (s1q.Job({"x": float("nan")}, DONE), "JSON"),
            (s1q.Job(b"\x89PNG", DONE), "images="),
            (s1q.Job(None, DONE, images="absent.png"), "absent.png"),
            (s1q.Job(None, DONE, images=b"no picture"), "image"),
        ]:
            with self.subTest(detail), self.assertRaisesRegex(s1q.InvalidJob, detail):
                await self.client.decide(job, timeout=PATIENCE)
        copy = pickle.loads(pickle.dumps(s1q.InvalidJob("big", "too_large")))
        self.assertEqual(str(copy), "too_large: big")

    def check_fan_out(self, outcome, number, read):
        self.assertLessEqual(len(read), number + 4 * 2 + 2)
        if number == 5:
            self.assertIsInstance(outcome.error, s1q.InvalidJob)
        else:
            self.assertEqual(outcome.result["next"].choice, PAGES[number % 4])

    def endless_jobs(self, read):
        while True:
            read.append(opening(PAGES[len(read) % 4], episode="not valid" if len(read) == 5 else None))
            yield read[-1]

    async def test_fan_out_keeps_the_order_and_reads_little_ahead(self):
        read, number = [], 0
        async with aclosing(self.client.decide_all(self.endless_jobs(read), concurrency=2)) as outcomes:
            async for outcome in outcomes:
                self.check_fan_out(outcome, number, read)
                if (number := number + 1) == 20:
                    break

    def test_the_blocking_client_does_the_same(self):
        read = []
        with s1q.Client(self.fleet.url, priority="bulk") as client:
            self.assertEqual(client.episode().decide(opening("Help"))["next"].choice, "Help")
            client.episode().cancel()
            for number, outcome in zip(
                range(20), client.decide_all(self.endless_jobs(read), concurrency=2), strict=False
            ):
                self.check_fan_out(outcome, number, read)
        with self.assertRaises(s1q.Closed):
            client.decide(opening("Help"))

    def test_a_broker_that_is_absent_or_refuses_is_reported(self):
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            with self.assertRaisesRegex(s1q.Unavailable, "at 127.0.0.1"):
                s1q.Client(f"agent:secret@127.0.0.1:{unused.getsockname()[1]}")
        with self.assertRaisesRegex(s1q.Unavailable, "password|Authorization"):
            s1q.Client(self.fleet.url.replace("secret", "wrong"))
        with (
            s1q.Client(self.fleet.url, namespace="other") as client,
            self.assertRaisesRegex(s1q.Forbidden, "other.job"),
        ):
            client.decide(opening("Help"))

    def test_the_manuals_orchestrator(self):
        example = ROOT / "docs/examples/orchestrator.py"
        output = subprocess.check_output([sys.executable, example], env=os.environ | {"S1Q_NATS": self.fleet.url})
        self.assertEqual(output.decode().splitlines(), ["['Click Inbox', 'Click Billing']"] * 50)


class LeavingTest(FleetTest):
    async def queued(self, *calls):
        """Starts the calls behind a pause, and returns once the broker has their jobs."""
        await self.until_stream_holds("S1Q_TEXT", 0)
        self.pause()
        tasks = [asyncio.ensure_future(call) for call in calls]
        await self.until_stream_holds("S1Q_TEXT", len(tasks))
        return tasks

    async def test_a_deadline_goes_with_the_job(self):
        results = await self.watch("s1q.result.late.*")
        self.pause()
        with self.assertRaises(s1q.DeadlineExceeded):
            await self.client.episode("late").decide(opening("Help"), timeout=1)
        self.fleet.operate("resume")
        self.assertEqual(await self.next_code(results), "deadline_exceeded")

    async def test_a_cancelled_call_withdraws_its_job_unless_it_has_an_id(self):
        unnamed, named = await self.watch("s1q.result.unnamed.*"), await self.watch("s1q.result.named.*")
        jobs = opening("Help", episode="unnamed"), opening("Help", episode="named", id="mine")
        for task in await self.queued(*map(self.client.decide, jobs)):
            task.cancel()
        await self.client.close()
        self.fleet.operate("resume")
        self.assertEqual([await self.next_code(unnamed), await self.next_code(named)], ["cancelled", None])

    async def test_ctrl_c_withdraws_the_jobs_in_flight_and_sends_no_more(self):
        results = await self.watch("s1q.result.stopped.*")
        await self.until_stream_holds("S1Q_TEXT", 0)
        self.pause()
        script = f"""import s1q, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with s1q.Client({self.fleet.url!r}) as client:
    list(client.decide_all([s1q.Job("s", {{"q": s1q.Noul("")}}, episode="stopped")] * 50, concurrency=3))"""
        with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as process:
            self.addCleanup(process.kill)
            await self.until_stream_holds("S1Q_TEXT", 3)
            process.send_signal(signal.SIGINT)
            self.assertTrue(process.communicate(timeout=PATIENCE)[1].endswith("KeyboardInterrupt\n"))
        await self.until_stream_holds("S1Q_TEXT", 3)
        self.fleet.operate("resume")
        self.assertEqual([await self.next_code(results) for _ in range(3)], ["cancelled"] * 3)

    async def test_cancelling_an_episode_spares_others_and_its_later_jobs(self):
        episode = self.client.episode()
        withdrawn, other = await self.queued(episode.decide(opening("Help")), self.client.decide(opening("Inbox")))
        await episode.cancel()
        self.fleet.operate("resume")
        with self.assertRaises(s1q.Cancelled):
            await withdrawn
        self.assertEqual((await other)["next"].choice, "Inbox")
        self.assertEqual((await episode.decide(opening("Orders")))["next"].choice, "Orders")

    async def test_closing_ends_the_calls_that_wait(self):
        (waiting,) = await self.queued(self.client.decide(opening("Help")))
        await self.client.close()
        with self.assertRaises(s1q.Closed):
            await waiting

    async def test_an_earlier_result_of_the_same_id_is_not_taken(self):
        job = opening("Help", episode="again", id="step")
        await self.client.decide(job)
        self.pause()
        with self.assertRaises(s1q.DeadlineExceeded):
            await self.client.decide(job, timeout=1)


class FaultsTest(FleetTest):
    flags = ("--queue-max-jobs", "40")
    permissions = None

    async def test_no_job_is_lost_when_the_broker_is_killed(self):
        jobs = [opening(PAGES[i % 4]) if i % 25 else s1q.Job(None, DONE, images=noise()) for i in range(100)]
        outcomes = []
        async with s1q.AsyncClient(self.fleet.url, retry_for=PATIENCE) as client:
            async for outcome in client.decide_all(jobs, concurrency=8, timeout=2 * PATIENCE):
                outcomes.append(outcome)
                if len(outcomes) == 20:
                    self.fleet.broker.kill()
                    await asyncio.sleep(0.5)
                    await asyncio.to_thread(self.fleet.start_broker)
        self.assertEqual([outcome.error for outcome in outcomes], [None] * 100)
        for i, outcome in enumerate(outcomes):
            self.assertTrue(i % 25 == 0 or outcome.result["next"].choice == PAGES[i % 4])

    async def test_a_lost_reply_is_found_in_the_store(self):
        await self.client.decide(opening("Help"))
        link = (await self.client._route())._link
        expect = link.expect

        def losing_results(asked=""):
            return expect(asked) if asked else nullcontext(("_INBOX.nobody", asyncio.Future()))

        link.expect = losing_results
        self.assertEqual((await self.client.decide(opening("Inbox"), timeout=PATIENCE))["next"].choice, "Inbox")

    async def test_a_workers_overloaded_result_is_sent_again(self):
        refusal = b'{"detail": "full", "error": {"code": "overloaded"}}'
        connection, ids = await self.plain_connection(), []

        async def refuse(message):
            ids.append(message.headers["Nats-Msg-Id"])
            await message.respond(b'{"stream": "BUSY_TEXT", "seq": 1}')
            await connection.publish(message.headers["S1q-Reply"], refusal)

        await connection.subscribe("busy.job.>", cb=refuse)
        await connection.flush()
        async with s1q.AsyncClient(self.fleet.url, namespace="busy", retry_for=2) as client:
            with self.assertRaises(s1q.Overloaded):
                await client.decide(opening("Help"))
        self.assertTrue(len(set(ids)) == len(ids) > 1)

    async def test_a_full_queue_is_offered_the_job_again(self):
        await self.until_stream_holds("S1Q_TEXT", 0)
        self.pause()
        async with s1q.AsyncClient(self.fleet.url, retry_for=PATIENCE) as patient:
            calls = asyncio.gather(*(patient.decide(opening("Help")) for _ in range(45)))
            await self.until_stream_holds("S1Q_TEXT", 40)
            async with s1q.AsyncClient(self.fleet.url, retry_for=0) as hasty:
                with self.assertRaises(s1q.Overloaded):
                    await hasty.decide(opening("Help"))
            self.fleet.operate("resume")
            self.assertEqual({result["next"].choice for result in await calls}, {"Help"})


class LostStoreTest(FleetTest):
    permissions = None

    async def test_a_job_that_vanishes_is_sent_again(self):
        self.fleet.operate("pause")
        call = asyncio.create_task(self.client.decide(opening("Orders"), timeout=PATIENCE))
        await self.until_stream_holds("S1Q_TEXT", 1)
        self.fleet.broker.kill()
        self.fleet.broker.wait()
        shutil.rmtree(self.fleet.folder / "store")
        await asyncio.to_thread(self.fleet.start_broker)
        self.assertEqual((await call)["next"].choice, "Orders")


class HostedTest(FleetTest):
    """A broker with a domain and small messages."""

    permissions = Path(__file__).with_name("hosted.conf")

    async def test_a_body_over_half_of_max_payload_and_a_domain(self):
        async with s1q.AsyncClient(self.fleet.url, domain="hub") as client:
            picture = noise().crop((0, 0, 200, 200))
            self.assertTrue(await client.decide(s1q.Job(None, DONE, images=picture), timeout=PATIENCE))
            await client.episode().cancel()
        async with s1q.AsyncClient(self.fleet.url, domain="elsewhere", retry_for=0) as client:
            with self.assertRaisesRegex(s1q.Unavailable, "JS.elsewhere.API"):
                await client.episode().cancel()


class TeamTest(FleetTest):
    """Has a team beside the default one, set up as the shipped files say."""

    @classmethod
    def setUpClass(cls):
        folder, shipped = Path(tempfile.mkdtemp()), ROOT / "ops/deploy/nats"
        cls.addClassCleanup(shutil.rmtree, folder)
        (folder / "billing.conf").write_text((shipped / "team.conf").read_text().replace("NAME", "billing"))
        cls.permissions = folder / "permissions.conf"
        cls.permissions.write_text((shipped / "permissions.conf").read_text().replace("# {user: bil", "{user: bil"))
        super().setUpClass()

    async def test_a_team_sends_and_cancels_only_its_own_jobs(self):
        async with s1q.AsyncClient(self.fleet.url_of("billing"), team="billing") as billing:
            self.assertTrue(await billing.decide(s1q.Job(None, DONE, images=noise()), timeout=PATIENCE))
            self.pause()
            job = opening("Help", episode="shared", id="step")
            own, other = asyncio.create_task(billing.decide(job)), asyncio.create_task(self.client.decide(job))
            streams = (await self.plain_connection()).jetstream()
            while (await streams.stream_info("S1Q_TEXT")).state.messages < 2:
                await asyncio.sleep(0.01)
            await billing.episode("shared").cancel()
            self.fleet.operate("resume")
            with self.assertRaises(s1q.Cancelled):
                await own
            self.assertEqual((await other)["next"].choice, "Help")

    async def test_the_name_default_means_the_default_team(self):
        async with s1q.AsyncClient(self.fleet.url_of("agent"), team="default") as named:
            self.assertEqual((await named.decide(opening("Help"), timeout=PATIENCE))["next"].choice, "Help")

    async def test_a_teams_stored_result_is_found_without_a_reply(self):
        async with s1q.AsyncClient(self.fleet.url_of("billing"), team="billing") as billing:
            await billing.decide(opening("Help", episode="stored", id="step"))
            queue, call = await billing._route(), s1q._jobs.Call("text", False, "stored", "step")
            subject = "$JS.API.DIRECT.GET.S1Q_RESULTS.s1q.team.billing.stored.step"
            async with asyncio.timeout(PATIENCE):  # the reply comes before the result is stored
                while not (found := await queue._link.request(subject)).data:
                    await asyncio.sleep(0.01)
            self.assertEqual(await queue._stored_result(call, found.headers["S1q-Job-Msg-Id"]), found.data)


class ForbiddenTest(FleetTest):
    permissions = Path(__file__).with_name("no-bulk.conf")

    async def test_a_forbidden_bulk_job_is_refused_and_not_sent_as_live(self):
        with self.assertRaisesRegex(s1q.Forbidden, "s1q.bulk.text"):
            await self.client.decide(opening("Help", priority="bulk"))
        self.assertEqual((await self.client.decide(opening("Help")))["next"].choice, "Help")


if __name__ == "__main__":
    unittest.main()
