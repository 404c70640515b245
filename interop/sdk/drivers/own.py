"""Checks what only the Python client has. The server's URL is in WAYBILL_SERVER."""

import asyncio
import os
import signal
import threading
import unittest

import waybill

SERVER = os.environ["WAYBILL_SERVER"]


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.client, self.name = waybill.Client(SERVER), self._testMethodName
        self.addCleanup(self.client.close)
        self.client.request("PUT", f"/v1/subscriptions/{self.name}")
        self.client.enqueue(self.name, [waybill.Event("work")])

    def stats(self):
        return self.client.request("GET", f"/v1/subscriptions/{self.name}")["stats"]

    def test_ctrl_c_lets_the_handler_finish(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with self.assertRaises(KeyboardInterrupt):
            self.client.consume(self.name, lambda _: os.kill(os.getpid(), signal.SIGINT))
        self.assertEqual(self.stats()["delivered"], 1)

    def test_a_thread_that_outlasts_the_grace_is_an_error(self):
        stop = threading.Event()
        with self.assertRaisesRegex(waybill.WaybillError, "still running"):
            self.client.consume(self.name, lambda _: (stop.set(), threading.Event().wait()), stop=stop, grace=0)
        self.assertEqual(self.stats()["delivered"], 0)

    def test_a_task_that_outlasts_the_grace_is_cancelled(self):
        stop = threading.Event()

        async def hang(_):
            stop.set()
            await asyncio.Event().wait()

        async def consume():
            async with waybill.AsyncClient(SERVER) as client:
                await client.consume(self.name, hang, stop=stop, grace=0)

        asyncio.run(consume())
        self.assertEqual(self.stats()["failures"], {"timeout": 1})

    def test_work_that_never_ran_is_not_acked(self):
        errors = []
        self.client.consume(self.name, lambda _: asyncio.sleep(0), max_deliveries=1, on_error=errors.append)
        self.assertEqual((self.stats()["delivered"], [type(error) for error in errors]), (0, [TypeError]))

    def test_a_loop_of_ones_own(self):
        receipts = [delivery.receipt for delivery in self.client.receive(self.name, wait=10)]
        self.assertEqual(self.client.extend(self.name, receipts, 60) + self.client.release(self.name, receipts), [True, True])
        self.assertEqual(self.client.ack(self.name, receipts), [False])

    def test_bad_input_is_refused_before_it_is_sent(self):
        for fields in ({"body": {"a": 1}}, {"priority": 256}, {"delay": -1}, {"key": "k" * 70_000}, {"body": "x", "tombstone": True}):
            with self.assertRaises((TypeError, ValueError)):
                self.client.enqueue(self.name, [waybill.Event(**fields)])
        with self.assertRaisesRegex(TypeError, "workers"):
            self.client.consume(self.name, print, workers=2)
        self.assertEqual(self.stats()["pending"], 1)


unittest.main()
