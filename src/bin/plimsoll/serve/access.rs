//! Who gets in: the password, and TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::Args;
use native_tls::{Identity, TlsAcceptor};

use crate::failure::Failure;
use crate::listen::password::Password;

/// In the state folder.
const PASSWORD_FILE: &str = "password";

#[derive(Args)]
pub struct AccessArgs {
    /// Ask no client for a password; only on loopback
    #[arg(long)]
    no_password: bool,

    /// Require TLS of every client, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,

    /// The key of that certificate, in PKCS #8 PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback without TLS, as behind a proxy that provides it
    #[arg(long, conflicts_with = "tls_certificate")]
    no_tls: bool,
}

impl AccessArgs {
    /// Refuses to be reached from other machines unprotected.
    pub fn check(&self, addresses: &[SocketAddr]) -> Result<(), Failure> {
        if addresses.iter().all(|address| address.ip().is_loopback()) {
            Ok(())
        } else if self.no_password {
            Err(Failure::WrongFlags("--no-password works only when both addresses are on loopback"))
        } else if self.tls_certificate.is_none() && !self.no_tls {
            Err(Failure::WrongFlags(
                "beyond loopback, the password and all rows would cross the network unencrypted\n\
                 help: give --tls-certificate and --tls-key, or --no-tls if a proxy provides TLS",
            ))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone)]
pub struct Access {
    /// None under `--no-password`.
    pub password: Option<Password>,
    /// If it is present, a client that does not use it is refused.
    pub tls: Option<TlsAcceptor>,
}

impl Access {
    pub fn new(args: &AccessArgs, state: &Path) -> Result<Access, Failure> {
        let mut access = Access { password: None, tls: None };
        if !args.no_password {
            let password = Password::find_or_make(Some(state.join(PASSWORD_FILE)));
            access.password = Some(password.map_err(Failure::Refusal)?);
        }
        if let (Some(certificate), Some(key)) = (&args.tls_certificate, &args.tls_key) {
            access.tls = Some(acceptor(certificate, key)?);
        }
        Ok(access)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn describe_password(&self) -> String {
        match &self.password {
            Some(password) => format!("the password is in {}", password.place),
            None => "there is no password, so every user of this machine gets in".to_owned(),
        }
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Failure> {
    let read = |path: &Path| {
        std::fs::read(path).map_err(Failure::io(format!("cannot read {}", path.display())))
    };
    let identity = Identity::from_pkcs8(&read(certificate)?, &read(key)?);
    identity.and_then(TlsAcceptor::new).map_err(|cause| {
        Failure::Refusal(format!(
            "cannot use {} with the key {}: {cause}\n\
             help: `openssl pkey -in OLD -out NEW` writes a key as PKCS #8",
            certificate.display(),
            key.display()
        ))
    })
}
