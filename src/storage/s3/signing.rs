//! The hashes with which `object_store` signs requests. Its own would bring in a second library for TLS.

use hmac::{Hmac, Mac};
use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use sha2::{Digest, Sha256};

#[derive(Debug)]
pub(super) struct Sha256Signing;

fn unsupported(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("S3 has no use for {algorithm:?}").into() }
}

impl CryptoProvider for Sha256Signing {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        match algorithm {
            DigestAlgorithm::Sha256 => Ok(Box::new(Hashing { hash: Sha256::new(), sum: [0; 32] })),
            other => Err(unsupported(other)),
        }
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let hash = Hmac::new_from_slice(secret).expect("a key may have any length");
        match algorithm {
            DigestAlgorithm::Sha256 => Ok(Box::new(Hashing { hash, sum: [0; 32] })),
            other => Err(unsupported(other)),
        }
    }

    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

struct Hashing<H> {
    hash: H,
    sum: [u8; 32],
}

impl DigestContext for Hashing<Sha256> {
    fn update(&mut self, data: &[u8]) {
        self.hash.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.sum = self.hash.finalize_reset().into();
        Ok(&self.sum)
    }
}

impl HmacContext for Hashing<Hmac<Sha256>> {
    fn update(&mut self, data: &[u8]) {
        self.hash.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.sum = self.hash.clone().finalize().into_bytes().into();
        Ok(&self.sum)
    }
}
