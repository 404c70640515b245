"""Checks Keys with a blocking connection."""

import os
import unittest

import psycopg
import waybill


class KeysTest(unittest.TestCase):
    def setUp(self):
        self.db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
        self.addCleanup(self.db.close)

    def takes_effect(self, keys, generation):
        try:
            with self.db.transaction():
                keys.record(self.db.cursor(), waybill.Delivery("event", "event:work", generation=generation))
        except waybill.Duplicate:
            return False
        return True

    def test_a_replay_takes_effect_only_if_asked(self):
        for table, replays in (("public.plain", False), ("replayed", True)):
            keys = waybill.Keys(table, handle_replays=replays)
            self.db.execute(keys.schema)
            self.assertEqual([self.takes_effect(keys, g) for g in (0, 0, 1, 1, 0)], [True, False, replays, False, False])

    def test_a_key_is_never_committed_alone(self):
        with self.assertRaisesRegex(ValueError, "autocommit"):
            waybill.Keys().record(self.db.cursor(), waybill.Delivery("alone", "alone:work"))

    def test_an_unknown_row_count_is_not_taken_for_a_new_key(self):
        with self.db.pipeline(), self.assertRaisesRegex(ValueError, "row count"):
            self.takes_effect(waybill.Keys(), 0)


unittest.main()
