"""Certificates for tests, made with the `openssl` command."""

from processes import run


class Authority:
    """A new certificate authority in `folder`. Its own certificate is at `path`."""

    def __init__(self, folder, name):
        self._folder = folder
        own = self._make(name)
        self.path, self._key = own["tls_cert"], own["tls_key"]

    def issue(self, name, *hosts):
        """`tls_cert` and `tls_key`, for hosts such as "DNS:example.test" and "IP:127.0.0.1"."""
        names = ["-addext", f"subjectAltName={','.join(hosts)}"] if hosts else []
        return self._make(name, "-CA", self.path, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE", *names)

    def _make(self, name, *flags):
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", key]
        result = run("openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-out", cert, *flags)
        assert result.returncode == 0, result.stderr
        return {"tls_cert": cert, "tls_key": key}
