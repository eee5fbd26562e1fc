"""A failed measurement that lost samples or a receiver filter could explain is not a violation."""

import pytest
from frame_sequence_builder import EPC_REPLY, SequenceBuilder, append_crc

from gen2emu.audit import audit


def test_audit_short_t2_across_sample_loss_is_not_checked():
    builder = SequenceBuilder().read_tag().request_rn16().add_ack(10)
    assert builder.find_violated_rules() == ["T2"]
    report = audit(builder.build_batches(follows_sample_loss=[False] * 6 + [True]))
    assert report.passed
    assert report.rule("T2").status == "not checked"
    assert report.rule("T2").reason.startswith("lost samples could explain the 1 of 3 ")


def test_audit_sample_loss_hides_missing_frames_but_not_later_faults():
    builder = SequenceBuilder().add_query().add_reply(EPC_REPLY).add_query_rep()
    builder.request_rn16().add_ack(600)
    follows_sample_loss = [index == 1 for index in range(len(builder.rows))]
    assert builder.find_violated_rules(follows_sample_loss=follows_sample_loss) == ["T2"]


@pytest.mark.parametrize(
    ("rule", "columns"),
    [
        ("delimiter", {"delimiter": 14}),
        ("pulse width", {"pulse_ns": 15_000}),
        ("rise time", {"rise_ns": 9000}),
        ("modulation depth", {"depth": 0.7}),
    ],
)
def test_audit_pulse_shape_behind_filter_is_not_checked(rule, columns):
    builder = SequenceBuilder().add_query(**columns).add_reply("1" * 16, 300)
    assert set(builder.find_violated_rules()) == {rule, "T1"}
    report = audit(builder.build_batches(is_filtered=True))
    assert [violation.rule for violation in report.violations] == ["T1"]
    assert report.rule(rule).status == "not checked"
    assert "receiver filter" in report.rule(rule).reason


@pytest.mark.parametrize(
    ("t1_us", "status"), [(250, "passed"), (263, "too close to call"), (280, "failed")]
)
def test_audit_noisy_reply_start_is_uncertain_by_half_tpri(t1_us, status):
    builder = SequenceBuilder().add_query().add_reply("1" * 16, t1_us, is_noisy=1)
    assert audit(builder.build_batches()).rule("T1").status == status


def test_audit_noisy_reply_with_wrong_length_fails_only_if_strict():
    builder = SequenceBuilder().request_rn16().add_ack()
    batches = builder.add_reply(append_crc(EPC_REPLY[:113]), is_noisy=1).build_batches()
    assert audit(batches).passed
    assert [violation.rule for violation in audit(batches, strict=True).violations] == ["format"]
