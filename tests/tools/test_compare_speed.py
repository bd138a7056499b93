from tools.compare_speed import Timing, summary, turns


def test_the_ratio_is_taken_within_each_round():
    earlier = [Timing(ms, "a") for ms in (10, 24, 30)]
    current = [Timing(ms, "a") for ms in (5, 20, 10)]
    assert summary(earlier, current) == ["24.000", "10.000", "2.000", "1.200 to 3.000", "yes"]


def test_audio_that_differs_in_any_round_is_reported():
    assert summary([Timing(1, "a")] * 2, [Timing(1, "a"), Timing(1, "b")])[-1] == "no"


def test_the_versions_take_turns_to_go_first():
    assert list(turns(3)) == [0, 1, 1, 0, 0, 1]
