from massloop.state.run import Streak
from massloop_controller.backoff import LONGEST_SECONDS, UNLIMITED, Backoff


def test_many_attempts_caught_by_one_blip_cost_a_short_pause():
    backoff, streak = Backoff(), Streak(outages=64)
    assert [backoff.allowance(streak, now) for now in (100, 100.6, 101.6, 103.6)] == [0, 1, 2, 8]


def test_a_run_is_back_at_full_width_seconds_after_a_long_outage_with_no_result_yet():
    backoff, streak, tries = Backoff(), Streak(outages=1), 0
    for tenth in range(36_000):
        if allowed := backoff.allowance(streak, tenth / 10):
            streak.outages, tries = streak.outages + allowed, tries + allowed
    assert tries < 3_600 / LONGEST_SECONDS + 20
    backoff.allowance(streak, 3_600)
    assert backoff.allowance(streak, 3_600 + LONGEST_SECONDS) >= 1
    assert backoff.allowance(streak, 3_600 + LONGEST_SECONDS + 10) >= 1_024


def test_a_result_ends_the_back_off_and_the_next_outage_starts_afresh():
    backoff = Backoff()
    backoff.allowance(Streak(outages=1), 0)
    backoff.allowance(Streak(outages=2), 500)
    assert backoff.allowance(None, 500) == UNLIMITED
    assert [backoff.allowance(Streak(outages=1), now) for now in (600, 601)] == [0, 1]
