//! Ed25519 keys that sign notes, in the text forms of Go's `sumdb/note`.
//!
//! A key is rotated by a *handover*: a note in which the old key names the new one. The new key keeps all handovers
//! that lead to it, and they travel with what it signs. So whoever trusts the first key can follow them to the last.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_model::{Invalid, require};
use signed_note::{Note, Signer, StandardSigner, StandardVerifier};

use crate::Error;

/// The name of the keys that Muster makes. Their ids tell them apart.
const KEY_NAME: &str = "muster";
/// The first byte of an encoded key names its algorithm.
const ED25519: u8 = 1;

pub(crate) const PRIVATE_KEY_PREFIX: &str = "PRIVATE+KEY+";
/// A handover is this line, and a line with the new public key.
pub(crate) const HANDOVER_TITLE: &str = "muster key handover\n";

/// The key with which signatures are checked. As text it is `NAME+ID+KEY`.
#[derive(Clone)]
pub struct PublicKey {
    text: String,
    pub(crate) verifier: StandardVerifier,
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        require!(
            !text.starts_with(PRIVATE_KEY_PREFIX),
            "that is a private key; `muster key public` gives the public one"
        );
        let verifier = StandardVerifier::new(text).map_err(|_| {
            Invalid("that is not a whole public key, which looks like muster+1a2b3c4d+ and 44 more characters".into())
        })?;
        Ok(Self { text: text.into(), verifier })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for PublicKey {}

/// A private key, with the handovers that lead to it. `key_file` reads and writes it.
#[derive(Clone)]
pub struct SigningKey {
    pub(crate) private_text: String,
    signer: StandardSigner,
    public: PublicKey,
    handovers: Vec<String>,
}

impl SigningKey {
    /// Makes up a key, for which no other vouches.
    pub fn generate() -> Self {
        let seed: [u8; 32] = rand::random();
        let id = signed_note::key_id(KEY_NAME, &encoded_public_key(&seed));
        let key = BASE64_STANDARD.encode([&[ED25519], &seed[..]].concat());
        Self::parse(&format!("{PRIVATE_KEY_PREFIX}{KEY_NAME}+{id:08x}+{key}"), Vec::new()).expect("it is well-formed")
    }

    /// Makes up a key to which this one hands over.
    pub fn successor(&self) -> Self {
        let mut successor = Self::generate();
        let handover = self.sign(&format!("{HANDOVER_TITLE}{}\n", successor.public)).expect("it is plain text");
        successor.handovers = [&self.handovers[..], &[handover]].concat();
        successor
    }

    /// Returns `None` unless the text is `PRIVATE+KEY+NAME+ID+KEY`.
    pub(crate) fn parse(private_text: &str, handovers: Vec<String>) -> Option<Self> {
        let signer = StandardSigner::new(private_text).ok()?;
        let key = BASE64_STANDARD.decode(private_text.splitn(5, '+').last()?).ok()?;
        let public_key = BASE64_STANDARD.encode(encoded_public_key(key[1..].try_into().ok()?));
        let public = format!("{}+{:08x}+{public_key}", signer.name(), signer.key_id()).parse().ok()?;
        Some(Self { private_text: private_text.into(), signer, public, handovers })
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// The notes by which earlier keys vouch for this one, the oldest first.
    pub fn handovers(&self) -> &[String] {
        &self.handovers
    }

    /// Returns a note. The text must end in a line break, and have no other control characters.
    pub fn sign(&self, text: &str) -> Result<String, Error> {
        let mut note = Note::new(text.as_bytes(), &[]).map_err(|_| Error::MalformedNote)?;
        note.add_sigs(&[&self.signer]).map_err(|_| Error::MalformedNote)?;
        String::from_utf8(note.to_bytes()).map_err(|_| Error::MalformedNote)
    }
}

fn encoded_public_key(seed: &[u8; 32]) -> Vec<u8> {
    let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
    [&[ED25519], pair.public_key().as_ref()].concat()
}
