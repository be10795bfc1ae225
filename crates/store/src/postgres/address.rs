//! Where a PostgreSQL server is, and how it is reached.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::BuilderVerifierExt;
use skep_protocol::text::root_cause;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

type Secured = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// A `postgres://` URL. It is shown without its password. Whenever TLS is used, the server is verified.
#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    pub tls: MakeRustlsConnect,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let (url, authority) = without_authority(url);
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let config: Config = url.parse().map_err(|why| {
            format!("is not postgres://USER:PASSWORD@HOST/DATABASE: {}", root_cause(&why))
        })?;
        // The rest of a password that holds `@` or `/` would be shown as the host or the database.
        let is_torn = |host: &Host| matches!(host, Host::Tcp(name) if name.contains('@'));
        if config.get_hosts().iter().any(is_torn)
            || config.get_dbname().is_some_and(|name| name.contains('@'))
        {
            return Err("has more than one `@`; in a password, write it as %40".into());
        }
        let roots =
            authority.filter(|file| file != "system").map(|file| read_roots(&file)).transpose()?;
        #[expect(deprecated, reason = "the other provider, aws-lc, needs CMake to build")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = rustls::ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions();
        let verifying = builder.and_then(|builder| match config.get_ssl_mode() {
            SslMode::Disable => Ok(builder.with_root_certificates(RootCertStore::empty())),
            _ if let Some(roots) = roots => Ok(builder.with_root_certificates(roots)),
            _ => builder.with_platform_verifier(),
        });
        let verifying = verifying
            .map_err(|why| format!("needs certificates to verify the server by: {why}"))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(verifying.with_no_client_auth()) })
    }
}

/// Takes `sslrootcert` out of a URL, since the driver does not know it.
fn without_authority(url: &str) -> (String, Option<String>) {
    let Some((place, query)) = url.rsplit_once('?') else { return (url.into(), None) };
    let (named, rest): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("sslrootcert="));
    let file = named
        .last()
        .and_then(|pair| pair.split_once('='))
        .map(|(_, file)| percent_decode_str(file).decode_utf8_lossy().into());
    (format!("{place}?{}", rest.join("&")), file)
}

fn read_roots(file: &str) -> Result<RootCertStore, String> {
    let certificates =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(
        certificates.map_err(|why| format!("has an `sslrootcert` that cannot be read: {why}"))?,
    ) {
        (0, _) => Err("has an `sslrootcert` that holds no certificate in PEM".into()),
        _ => Ok(roots),
    }
}

impl Address {
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.config.connect_timeout(patience);
        self
    }

    /// The driver's own limit ends with the TCP handshake, so whoever connects keeps to this.
    pub fn patience(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT)
    }

    pub async fn connect(
        &self,
    ) -> Result<(Client, Connection<Socket, Secured>), tokio_postgres::Error> {
        self.config.connect(self.tls.clone()).await
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let hosts = Vec::from_iter(self.config.get_hosts().iter().map(host)).join(",");
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{hosts}:{port}/{name}")
    }
}

/// What went wrong, in the server's words if it had any.
pub fn explain(error: &tokio_postgres::Error) -> String {
    let Some(said) = error.as_db_error() else {
        let cause = root_cause(error);
        let remedies = [
            ("not valid for name", "use a host name that its certificate has"),
            (
                "certificate",
                "name its authority with ?sslrootcert=FILE or in SSL_CERT_FILE, or add ?sslmode=disable",
            ),
            ("password missing", "put it in the URL, as postgres://USER:PASSWORD@HOST/DATABASE"),
        ];
        let remedy = remedies.iter().find(|(sign, _)| cause.contains(sign));
        return remedy.map_or(cause.clone(), |(_, remedy)| format!("{cause}; {remedy}"));
    };
    let grant = said.message().starts_with("permission denied for database");
    let hint = said.hint().or(grant.then_some("GRANT CREATE ON DATABASE to this user"));
    Vec::from_iter([Some(said.message()), said.detail(), hint].into_iter().flatten()).join(". ")
}
