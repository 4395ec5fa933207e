//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), without channel binding.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

use super::fault::{Fault, Result, code};

pub const MECHANISM: &str = "SCRAM-SHA-256";

/// Postgres's own default.
const ITERATIONS: u32 = 4096;

type Key = [u8; 32];

/// What is derived from the password once, so that a login costs the server only a few hashes.
pub struct Verifier {
    salt: [u8; 16],
    stored_key: Key,
    server_key: Key,
}

/// A login between the server's challenge and the client's proof.
pub struct Exchange<'a> {
    verifier: &'a Verifier,
    /// The client's first message is a header about channel binding, and then the rest.
    header: String,
    client_first: String,
    nonce: String,
    pub challenge: String,
}

impl Verifier {
    /// A password is printable ASCII, which SASLprep leaves as it is.
    pub fn new(password: &str) -> io::Result<Verifier> {
        let mut salt = [0; 16];
        getrandom::fill(&mut salt)?;
        // This is PBKDF2 with one block of output.
        let mut round = sign(password.as_bytes(), &[&salt[..], &1u32.to_be_bytes()].concat());
        let mut salted = round;
        for _ in 1..ITERATIONS {
            round = sign(password.as_bytes(), &round);
            salted = xor(&salted, &round);
        }
        let stored_key = Sha256::digest(sign(&salted, b"Client Key")).into();
        Ok(Verifier { salt, stored_key, server_key: sign(&salted, b"Server Key") })
    }

    /// Takes the client's first message, such as `n,,n=,r=NONCE`.
    pub fn begin(&self, message: &[u8]) -> Result<Exchange<'_>> {
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let Some((header @ ("n,," | "y,,"), client_first)) = message.split_at_checked(3) else {
            return Err(malformed());
        };
        let client_nonce = attribute(client_first, "r=")?;
        let mut random = [0; 18];
        getrandom::fill(&mut random).map_err(io::Error::from)?;
        let nonce = format!("{client_nonce}{}", BASE64_STANDARD.encode(random));
        Ok(Exchange {
            verifier: self,
            header: header.to_owned(),
            client_first: client_first.to_owned(),
            challenge: format!("r={nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(self.salt)),
            nonce,
        })
    }
}

impl Exchange<'_> {
    /// Checks the client's last message, `c=HEADER,r=NONCE,p=PROOF`, and gives the server's own proof.
    pub fn finish(&self, message: &[u8]) -> Result<String> {
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (client_last, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed())?;
        let proof = Key::try_from(proof).map_err(|_| malformed())?;
        if attribute(client_last, "c=")? != BASE64_STANDARD.encode(&self.header)
            || attribute(client_last, "r=")? != self.nonce
        {
            return Err(malformed());
        }
        let Verifier { stored_key, server_key, .. } = self.verifier;
        let transcript = format!("{},{},{client_last}", self.client_first, self.challenge);
        let signature = sign(stored_key, transcript.as_bytes());
        let claimed_key = Sha256::digest(xor(&proof, &signature));
        // The two keys are compared by what they sign, since `verify_slice` takes constant time.
        if mac(&claimed_key, transcript.as_bytes()).verify_slice(&signature).is_err() {
            return Err(Fault::new(code::WRONG_PASSWORD, "password authentication failed"));
        }
        Ok(format!("v={}", BASE64_STANDARD.encode(sign(server_key, transcript.as_bytes()))))
    }
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Result<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(prefix)).ok_or_else(malformed)
}

fn malformed() -> Fault {
    Fault::protocol("malformed SCRAM message")
}

fn mac(key: &[u8], message: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message)
}

fn sign(key: &[u8], message: &[u8]) -> Key {
    mac(key, message).finalize().into_bytes().into()
}

fn xor(left: &Key, right: &Key) -> Key {
    std::array::from_fn(|index| left[index] ^ right[index])
}
