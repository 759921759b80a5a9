"""Renewals, in virtual time."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificates import Keyring, hosts_of, read_pem, renew
from myapp_operator_builders import new_keyring

START = datetime(2026, 3, 1, tzinfo=UTC)


@settings(max_examples=25)
@given(st.integers(5, 10**7), st.floats(1, 6))
def test_whatever_the_lifetimes_the_certificate_in_use_stays_valid_and_trusted(seconds, ratio):
    life = timedelta(seconds=seconds)
    chosen = Settings(webhook_cert_lifetime=life, webhook_ca_lifetime=life * ratio)
    keyring = renew(None, [], START, chosen).keyring
    authorities = set()

    for _ in range(25):
        now, in_use = keyring.next_change, keyring.serving.certificate
        assert renew(keyring, [], now - timedelta(milliseconds=1), chosen) is None
        assert now < in_use.not_valid_after_utc
        while renewal := renew(keyring, read_pem(keyring.bundle), now, chosen):
            keyring = Keyring.read(renewal.keyring.data())
        assert keyring.vouches_for(in_use)
        assert keyring.next_change > now
        authorities.add(keyring.ca.certificate)

    assert len(authorities) > 1


def test_a_new_ca_keeps_what_was_trusted_for_an_hour():
    foreign, chosen = new_keyring(START).ca.certificate, Settings()
    expired = new_keyring(START - timedelta(days=4000)).ca.certificate

    keyring = renew(None, [foreign, expired, foreign], START, chosen).keyring

    assert keyring.retired == (foreign,)
    assert keyring.next_change == START + timedelta(hours=1)
    assert renew(keyring, [foreign], keyring.next_change, chosen).keyring.retired == ()


def test_replicas_with_different_hosts_settle_on_a_certificate_for_all():
    one, other = (Settings.from_env({"WEBHOOK_HOSTS": it}) for it in ("A.test", "0:0::1, *.b.test"))
    first = renew(None, [], START, one).keyring

    second = renew(first, [], START, other).keyring

    assert second.ca == first.ca
    assert hosts_of(second.serving.certificate) >= {"a.test", "::1", "*.b.test"}
    assert [renew(second, [], START, each) for each in (one, other)] == [None, None]


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
def test_a_secret_with_a_missing_cut_or_foreign_part_is_not_used(key):
    data = new_keyring().data()
    assert Keyring.read(data).data() == data
    for part in (b"", data[key][:150], new_keyring().data()[key]):
        assert Keyring.read(data | {key: part}) is None
