"""An endpoint's credentials, and their encryption in the database."""

import pytest
from cryptography.fernet import Fernet

from celery_webhook_batch import ConfigurationError, operations
from celery_webhook_batch.hub.endpoints import changes
from celery_webhook_batch.hub.errors import InvalidEndpoint
from celery_webhook_batch.testing import Receiver

from .support import deliver

OLD_KEY, NEW_KEY = Fernet.generate_key().decode(), Fernet.generate_key()


class TestCredentials:
    def test_rows_are_encrypted_and_moved_to_a_new_key(self, project, receiver, authority):
        pem = authority.issue_cert("a").private_key_and_cert_chain_pem.bytes().decode()
        client = {"token_url": "https://id.example/", "client_id": "a", "client_secret": "hunter2"}
        other = project.add_endpoint(
            "u", url="https://b.example/hunter2", client_cert=pem, oauth2=client
        )
        app_id = project.add_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
        secrets = ["hunter2", "PRIVATE KEY", receiver.secret, project.staff().rotate_secret(app_id)]
        assert all(secret in project.dump("webhookendpoint") for secret in secrets)
        for number, keys in enumerate([[OLD_KEY], [NEW_KEY, OLD_KEY], [NEW_KEY]]):
            project.configure(encryption_keys=keys)
            project.publish(number)
            deliver()
            assert changes.encrypt_all(project.hub) == (2 + number, None)
            project.overwrite(project.add_endpoint("v", "/hunter2"), headers={"X-Key": "hunter2"})
            assert not any(secret in project.dump("webhookendpoint") for secret in secrets)
        assert project.arrived() == [0, 1, 2]
        assert receiver.requests[-1].headers["x-key"] == "hunter2"
        assert project.endpoint(other).host == "b.example"

    def test_a_new_endpoint_is_encrypted_and_its_repr_has_no_credential(self, project, receiver):
        project.configure(encryption_keys=OLD_KEY)
        app_id = project.add_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
        for text in (project.dump("webhookendpoint"), repr(project.endpoint(app_id))):
            assert ("hunter2" in text, receiver.secret in text) == (False, False)

    @pytest.mark.parametrize("keys", [None, [NEW_KEY]], ids=["missing", "wrong"])
    def test_without_the_key_events_wait_and_nothing_is_overwritten(self, project, keys):
        project.configure(encryption_keys=f" {OLD_KEY} ")
        app_id = project.add_endpoint(headers={"X-Key": "1"})
        project.configure(encryption_keys=keys)
        project.publish(1)
        deliver()
        before, status = project.dump("webhookendpoint"), operations.status(app_id)
        assert "encryption_keys" in status.last_error
        assert (status.attempts, project.receiver.requests) == (0, [])

        with pytest.raises(ConfigurationError):
            project.staff().rotate_secret(app_id)
        if keys:
            assert "None of the keys opens 1" in changes.encrypt_all(project.hub)[1]
        else:
            with pytest.raises(ConfigurationError, match="encryption_keys first"):
                changes.encrypt_all(project.hub)
        with pytest.raises(InvalidEndpoint, match="Nothing was changed"):
            project.change(app_id, headers={})
        assert project.dump("webhookendpoint") == before

        project.configure(encryption_keys=[OLD_KEY])
        operations.retry(app_id)
        deliver()
        assert project.arrived() == [1]

    def test_a_stored_certificate_is_never_taken_for_a_path(self, project, authority, tmp_path):
        app_id, path = project.add_endpoint(), tmp_path / "ours.pem"
        authority.issue_cert("acme.example").private_key_and_cert_chain_pem.write_to_path(path)
        project.overwrite(app_id, client_cert=str(path))
        with pytest.raises(ConfigurationError, match="must be a PEM"):
            project.endpoint(app_id).as_endpoint()

    def test_an_authority_is_trusted_for_one_endpoint_alone(self, project, authority):
        with Receiver(tls=authority.context(), verify=False) as receiver:
            pem, customer = authority.cert_pem.bytes().decode(), project.customer()
            pasted = f" {authority.private_key_pem.bytes().decode()}{pem}".replace("\n", "\r\n")
            trusting = customer.create(url=receiver.url, ca_cert=pasted)
            other = customer.create(url=receiver.url, ca_cert=None)
            assert trusting.ca_cert == pem
            assert customer.send_test(trusting.app_id).delivered
            assert "certificate refused" in customer.send_test(other.app_id).error
