"""Runs the package through a real gateway, in front of a fleet that it also reaches over NATS."""

import asyncio
import os
import ssl
import subprocess
import threading
import unittest
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import client_test
from support_test import DONE, PAGES, PATIENCE, feedback_in, free_address, noise, opening

import s1q

TEAMS = """teams:
  default: {keys: [agents-key]}
  slow: {keys: [slow-key], rate: 1}
  backfill: {keys: [backfill-key], priority: bulk}
"""


class GatewayTest(client_test.FleetTest):
    permissions = None

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        (cls.fleet.folder / "teams.yaml").write_text(TEAMS)
        cls.recording = cls.fleet.folder / "traffic.jsonl"
        cls.url, _ = cls.start_gateway(free_address(), "--record", cls.recording)

    @classmethod
    def start_gateway(cls, address, *flags):
        flags = ["--nats", cls.fleet.url, "--http", address, "--gateway-teams", cls.fleet.folder / "teams.yaml", *flags]
        return f"http://{address}", cls.fleet.start("the gateway is ready", "gateway", *flags)

    def over_http(self, url=None, key="agents-key", **options):
        client = s1q.AsyncClient(url or self.url, key=key, **options)
        self.addAsyncCleanup(client.close)
        return client

    async def queued(self, call):
        await self.until_stream_holds("S1Q_TEXT", 0)
        self.pause()
        task = asyncio.ensure_future(call)
        await self.until_stream_holds("S1Q_TEXT", 1)
        return task

    async def test_results_and_errors_equal_those_over_nats(self):
        jobs = [
            opening("Help", episode="e", id="mine"),
            opening("Inbox", priority="bulk", label_mass=True, app="Café"),
            s1q.Job(None, DONE, images=noise()),
            s1q.Job("s", {"q": {"type": "box"}}),
            s1q.Job(None, DONE, images=b"no picture"),
            s1q.Job("s", DONE, episode="a.b"),
        ]

        async def outcomes(client):
            return [
                (type(each.error), str(each.error), each.result and (each.result.answers, each.result.model))
                async for each in client.decide_all(jobs, timeout=PATIENCE)
            ]

        wanted, got = await outcomes(self.client), await outcomes(self.over_http())
        self.assertEqual(got, wanted)
        self.assertEqual([kind for kind, *_ in got], [type(None)] * 3 + [s1q.InvalidJob] * 3)
        result = await self.over_http().decide(jobs[0])
        self.assertEqual((result.episode, result.id), ("e", "mine"))

    def test_the_blocking_client_takes_its_key_from_the_environment_and_no_proxy_for_loopback(self):
        environment = {"S1Q_KEY": "agents-key\n", "HTTP_PROXY": f"http://{free_address()}", "NO_PROXY": ""}
        with mock.patch.dict(os.environ, environment), s1q.Client(self.url + "/v1/") as client:
            outcomes = list(client.decide_all(map(opening, PAGES * 3)))
            self.assertEqual([each.result["next"].choice for each in outcomes], PAGES * 3)
            client.feedback(outcomes[0].result, {"next": "Orders"})
        self.assertEqual(feedback_in(self.recording)[-1], {"next": "Orders"})

    async def behind_tls(self):
        """Starts a proxy that ends TLS before the gateway. Returns its URL and its self-signed certificate."""
        certificate, key = self.fleet.folder / "proxy.pem", self.fleet.folder / "proxy.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy -addext"
        files = ["-out", certificate, "-keyout", key]
        subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)

        async def copy(reader, writer):
            with closing(writer), suppress(ConnectionError, asyncio.CancelledError):
                while data := await reader.read(1 << 16):
                    writer.write(data)

        async def forward(reader, writer):
            replies, requests = await asyncio.open_connection(*self.url.removeprefix("http://").split(":"))
            with suppress(asyncio.CancelledError):
                await asyncio.gather(copy(reader, requests), copy(replies, writer))

        proxy = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
        self.addCleanup(proxy.close)
        return f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}", certificate

    async def test_https_works_with_a_trusted_certificate_and_no_other(self):
        url, certificate = await self.behind_tls()
        with self.assertRaisesRegex(s1q.Unavailable, "CERTIFICATE_VERIFY_FAILED"):
            await self.over_http(url, retry_for=0).decide(opening("Help"))
        with mock.patch.dict(os.environ, SSL_CERT_FILE=str(certificate)):
            self.assertEqual((await self.over_http(url).decide(opening("Help")))["next"].choice, "Help")

    async def test_feedback_that_cannot_be_kept_says_why(self):
        client = self.over_http()
        result = await client.decide(opening("Help"))
        with self.assertRaisesRegex(s1q.InvalidJob, "Nowhere"):
            await client.feedback(result, {"next": "Nowhere"})
        for other, code in ((self.client, "not_recording"), (self.over_http(key="backfill-key"), "not_found")):
            with self.assertRaisesRegex(s1q.Error, code):
                await other.feedback(result, {"next": "Help"})

    def test_a_wrong_key_address_or_argument_is_reported_at_once(self):
        for kind, detail, url, options in [
            (s1q.Forbidden, "needs a key", self.url, {}),
            (s1q.Forbidden, "does not know this key", self.url, {"key": "hunter2"}),
            (s1q.Unavailable, "cannot reach the gateway", f"http://{free_address()}", {}),
            (s1q.Unavailable, "cannot reach the gateway", self.url.replace("http", "https"), {}),
            (s1q.Error, "address of s1q's gateway", self.url + "/v1/systemone", {}),
            (ValueError, "as key=", self.url.replace("//", "//me:hunter2@"), {}),
            (ValueError, "one line", self.url, {"key": "hunter2\nX: y"}),
            (ValueError, "team is for a broker", self.url, {"team": "slow"}),
            (ValueError, "key is for a gateway", self.fleet.url, {"key": "hunter2"}),
        ]:
            with self.subTest(detail), self.assertRaisesRegex(kind, detail) as raised:
                s1q.Client(url, **options)
            self.assertNotIn("hunter2", str(raised.exception))

    async def test_a_team_over_its_rate_is_retried_and_a_forbidden_job_is_not(self):
        with self.assertRaisesRegex(s1q.Overloaded, "rate_limited"):
            hasty = self.over_http(key="slow-key", retry_for=0)
            await asyncio.gather(*(hasty.decide(opening("Help")) for _ in range(8)))
        patient = self.over_http(key="slow-key", retry_for=PATIENCE)
        self.assertEqual((await patient.decide(opening("Help")))["next"].choice, "Help")
        with self.assertRaises(s1q.Forbidden):
            await self.over_http(key="backfill-key").decide(opening("Help", priority="live"))

    async def test_a_deadline_passes(self):
        self.pause()
        with self.assertRaises(s1q.DeadlineExceeded):
            await self.over_http().decide(opening("Help"), timeout=0.3)

    async def test_a_cancelled_call_withdraws_its_job(self):
        marks = await self.watch("s1q.cancel.left.*")
        (await self.queued(self.over_http().decide(opening("Help", episode="left")))).cancel()
        self.assertTrue(await marks.next_msg(PATIENCE))

    async def test_an_episode_is_cancelled(self):
        episode = self.over_http().episode()
        call = await self.queued(episode.decide(opening("Help")))
        await episode.cancel()
        self.fleet.operate("resume")
        with self.assertRaises(s1q.Cancelled):
            await call
        self.assertEqual((await episode.decide(opening("Orders")))["next"].choice, "Orders")

    async def test_a_job_outlasts_the_gateways_timeout_and_its_death(self):
        address, settings = free_address(), self.fleet.folder / "brief.yaml"
        settings.write_text("gateway: {timeout: 200ms}")
        url, gateway = self.start_gateway(address, "--config", settings)
        sent = await self.watch("s1q.job.text.patient.*")
        self.pause()
        call = asyncio.create_task(self.over_http(url, retry_for=PATIENCE).decide(opening("Help", episode="patient")))
        for _ in range(2):
            await sent.next_msg(PATIENCE)
        gateway.kill()
        gateway.wait()
        await asyncio.to_thread(self.start_gateway, address)
        self.fleet.operate("resume")
        self.assertEqual((await call)["next"].choice, "Help")


class ProxyTest(unittest.TestCase):
    def test_a_proxys_own_pages_become_errors(self):
        statuses = []

        class Proxy(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_error(statuses.pop(0))

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
            threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
            client = self.enterContext(s1q.Client(f"http://127.0.0.1:{proxy.server_port}", retry_for=PATIENCE))
            for kind, given in ((s1q.InvalidJob, [502, 429, 504, 413]), (s1q.Forbidden, [403]), (s1q.Error, [200])):
                statuses += given
                with self.assertRaisesRegex(kind, f"gave {given[-1]}"):
                    client.decide(opening("Help"))
            proxy.shutdown()


if __name__ == "__main__":
    unittest.main()
