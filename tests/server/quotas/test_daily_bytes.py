from relay import units
from relay.core.commands import Publish
from relay.server.quotas.daily_bytes import DailyBytes


async def test_bytes_count_for_one_day_in_utc_and_a_damaged_file_stops_nothing(tmp_path, monkeypatch, caplog):
    def count(counts, at, size):
        counts.count(Publish(at, "r1", "s1", [], "ci"), size)

    monkeypatch.setattr(units, "now", lambda: "2026-03-01T23:59:59.000000Z")
    count(counts := DailyBytes(tmp_path), units.now(), 70)
    count(counts, "2026-02-28T10:00:00.000000Z", 1000)
    await counts.save()
    assert (DailyBytes(tmp_path).of("ci"), counts.of("other")) == (70, 0)
    monkeypatch.setattr(units, "now", lambda: "2026-03-02T00:00:00.000000Z")
    assert counts.of("ci") == 0
    count(counts, units.now(), 5)
    assert counts.of("ci") == 5
    (tmp_path / "quotas.json").write_text("{")
    assert DailyBytes(tmp_path).of("ci") == 0 and "quotas.json cannot be read" in caplog.text
