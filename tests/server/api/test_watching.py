import threading

from tests.support import line, until


def tick(n, size=0, **fields):
    return line(**{"type": "tick", "n": n, "padding": "x" * size, **fields})


def seqs(viewer, last):
    found = [viewer.next()["seq"]]
    while found[-1] < last:
        found.append(viewer.next()["seq"])
    return found


def test_without_a_cursor_a_viewer_starts_at_the_head(daemon):
    assert {"first": 1, "head": 0}.items() <= daemon.viewer().hello.items()
    publisher = daemon.publisher()
    publisher.publish(tick(1))
    viewer = daemon.viewer()
    publisher.publish(tick(2))
    assert (viewer.hello["head"], viewer.next()["seq"]) == (2, 3)


def test_history_joins_live_with_no_seam_through_rotation_and_compression(start_daemon):
    daemon = start_daemon("--segment-size", "200KiB")
    daemon.publisher().publish(*(tick(n, 300) for n in range(2000)))
    publisher = daemon.restart().publisher()
    last = daemon.viewer().hello["head"] + 2000

    def go_on():
        for n in range(200):
            publisher.publish(*[tick(n, 300)] * 10)

    (thread := threading.Thread(target=go_on)).start()
    viewers = {after: daemon.viewer(after=after) for after in (0, 1, 777, 2000, 2001)}
    for after, viewer in viewers.items():
        assert seqs(viewer, last) == list(range(after + 1, last + 1))
    thread.join()
    until(lambda: len(list(daemon.journal_dir.glob("*.jsonl"))) == 1)
    assert [record["seq"] for record in daemon.records()] == list(range(1, last + 1))


def test_filters_go_by_the_record_and_not_by_text_inside_an_event(daemon):
    live = daemon.viewer(run="r1", type="a,b")
    decoy = {"seq": 1, "at": "x", "kind": "event", "run": "r1", "type": "a"}
    daemon.publisher("r10").publish(tick(0, type="a", decoy=decoy))
    daemon.publisher("r1").publish(tick(1, type="a"), tick(2, type="ab", decoy=decoy), tick(3, type="b"))
    assert [live.next()["event"]["n"], live.next()["event"]["n"]] == [1, 3]
    for _ in range(2):
        assert [record["event"]["n"] for record in daemon.records(run="r1", type="a,b")] == [1, 3]
        assert [record["kind"] for record in daemon.records(run="r1")] == ["run", "event", "event", "event"]
        assert daemon.records(run="none") == daemon.records(type=".*") == []
        daemon.restart()


def test_a_scattered_run_replays_whole_from_memory_the_index_and_a_rebuilt_index(daemon):
    rare, busy = daemon.publisher("rare"), daemon.publisher("busy")
    for n in range(30):
        rare.publish(tick(n))
        busy.publish(*[tick(0, 400)] * (40 * n + 1))
    for without_index in (False, True, False):
        assert [record["event"]["n"] for record in daemon.records(run="rare", kind="event")] == list(
            range(30)
        )
        daemon.restart(without_index)


def test_a_cursor_past_the_head_is_invalid(daemon):
    viewer = daemon.viewer(after=1)
    assert viewer.next()["code"] == "invalid"
    assert viewer.close_code() == 1008


def test_frames_suit_a_client_with_the_usual_limit(daemon):
    daemon.publisher().publish(*[tick(0, 100_000)] * 60)
    for _ in range(2):
        viewer = daemon.peer("/v1/watch", options={"max_size": 1 << 20}, after=0)
        assert viewer.expect(seq=61)["pos"] == 60
        daemon.restart()
