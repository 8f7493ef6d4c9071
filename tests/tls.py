"""A certificate for 127.0.0.1 and localhost, from an authority that is made on the spot."""

import ssl
from dataclasses import dataclass


@dataclass(frozen=True)
class Certificate:
    certfile: str
    keyfile: str
    ca_file: str  # for a client to trust, as in SSL_CERT_FILE

    @property
    def flags(self):
        return ["--ssl-certfile", self.certfile, "--ssl-keyfile", self.keyfile]

    @property
    def settings(self):
        return {"ssl_certfile": self.certfile, "ssl_keyfile": self.keyfile}

    def client_context(self):
        return ssl.create_default_context(cafile=self.ca_file)


def make_certificate(folder):
    import trustme

    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", "localhost")
    files = {"cert.pem": issued.cert_chain_pems[0], "key.pem": issued.private_key_pem, "ca.pem": authority.cert_pem}
    for name, blob in files.items():
        blob.write_to_path(folder / name)
    return Certificate(*(str(folder / name) for name in files))
