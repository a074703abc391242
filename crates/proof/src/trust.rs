//! Whose notes a reader accepts: those of the keys that they were given, and of those keys' successors.
//!
//! Trust runs only from an old key to a newer one. So whoever has the newest public key is safe from a thief of any
//! earlier private key.

use signed_note::{Note, NoteError, Verifier, VerifierList};

use crate::keys::HANDOVER_TITLE;
use crate::{Error, PublicKey};

/// The keys whose notes are accepted.
#[derive(Clone, Debug)]
pub struct TrustedKeys {
    keys: Vec<PublicKey>,
}

impl TrustedKeys {
    pub fn new(keys: impl IntoIterator<Item = PublicKey>) -> Self {
        let mut trusted = Self { keys: Vec::new() };
        keys.into_iter().for_each(|key| trusted.add(key));
        trusted
    }

    /// Also trusts each key to which a trusted one has handed over. The handovers may come in any order, and those of
    /// other keys are passed over.
    pub fn follow(&mut self, handovers: &[String]) {
        let mut open: Vec<_> = handovers.iter().filter_map(|note| Some((note, successor_in(note)?))).collect();
        open.retain(|(_, successor)| !self.keys.contains(successor));
        while let Some(index) = open.iter().position(|(note, _)| self.open(note).is_ok()) {
            self.add(open.remove(index).1);
        }
    }

    /// Returns the text of a note that a trusted key has signed.
    pub fn open(&self, note: &str) -> Result<String, Error> {
        let verifiers = self.keys.iter().map(|key| Box::new(key.verifier.clone()) as Box<dyn Verifier>);
        let parsed = parse(note)?;
        match parsed.verify(&VerifierList::new(verifiers.collect())) {
            Ok(_) => Ok(String::from_utf8_lossy(parsed.text()).into_owned()),
            Err(NoteError::UnverifiedNote) => Err(Error::UnknownSigner(signers_of(note))),
            Err(_) => Err(Error::BadSignature),
        }
    }

    /// A key that is listed twice would be refused as ambiguous.
    fn add(&mut self, key: PublicKey) {
        if !self.keys.contains(&key) {
            self.keys.push(key);
        }
    }
}

/// Returns the text of a note, whoever has signed it.
pub fn unverified_text(note: &str) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(parse(note)?.text()).into_owned())
}

/// Returns the key that a handover names, whoever has signed it.
pub(crate) fn successor_in(handover: &str) -> Option<PublicKey> {
    unverified_text(handover).ok()?.strip_prefix(HANDOVER_TITLE)?.parse().ok()
}

/// Undoes what an editor or a mail program may have done to a note's line ends. No note has a carriage return.
fn parse(note: &str) -> Result<Note, Error> {
    let note = note.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n") + "\n";
    Note::from_bytes(note.as_bytes()).map_err(|_| Error::MalformedNote)
}

/// Names the keys that claim to have signed a note, each by the start of its public key.
fn signers_of(note: &str) -> String {
    let signatures = note.lines().filter_map(|line| signed_note::Signature::from_bytes(line.as_bytes()).ok());
    let names = signatures.map(|signature| format!("{}+{:08x}", signature.name().escape_debug(), signature.id()));
    names.collect::<Vec<_>>().join(" and ")
}
