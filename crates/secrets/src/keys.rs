//! Encrypts secrets with AES-256-GCM.
//!
//! The keys stand in a file, one on each line. The first key encrypts, and all of them decrypt. So a key is rotated by
//! putting a new one first, encrypting everything again, and then removing the old one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use muster_model::files;
use muster_model::privacy::Private;
use tempfile::NamedTempFile;

use crate::Error;

/// The first byte of each encrypted file. The nonce and the ciphertext with its tag follow.
const FORMAT_VERSION: u8 = 1;

type KeyBytes = [u8; 32];

fn cipher(key: &KeyBytes) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM, key).expect("the key has the right length")
}

/// Makes up a key, as a line for the key file.
pub fn new_key() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

/// The file with the keys. It is read for each use, so a rotation needs no restart.
pub struct KeyFile {
    path: PathBuf,
    is_created_on_demand: bool,
}

impl KeyFile {
    /// Uses a file that the operator provides, and checks it at once.
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let file = Self { path, is_created_on_demand: false };
        file.read_keys()?;
        Ok(file)
    }

    /// Uses a file that is created, with a new key, when the first secret is stored.
    pub fn created_on_demand(path: PathBuf) -> Self {
        Self { path, is_created_on_demand: true }
    }

    /// Returns the contents for the file called `name`. The name is authenticated too, so that one secret's file cannot
    /// stand in for another's.
    pub(crate) fn encrypt(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let mut bytes = plain.to_vec();
        let nonce = cipher(&self.first_key()?).seal_in_place_append_tag(Aad::from(name), &mut bytes);
        let nonce = nonce.map_err(|error| self.error(error))?;
        Ok([&[FORMAT_VERSION], &nonce.as_ref()[..], &bytes].concat())
    }

    /// Decrypts the contents of the file called `name`, with whichever key fits.
    pub(crate) fn decrypt(&self, name: &str, contents: &[u8]) -> Result<Private<Vec<u8>>, Error> {
        let parts = contents.strip_prefix(&[FORMAT_VERSION]).and_then(|rest| rest.split_first_chunk::<NONCE_LEN>());
        let (nonce, ciphertext) = parts.ok_or(Error::Undecipherable)?;
        let decrypt_with = |key: &KeyBytes| {
            let mut bytes = ciphertext.to_vec();
            let length = cipher(key).open_in_place(Nonce::from(nonce), Aad::from(name), &mut bytes).ok()?.len();
            bytes.truncate(length);
            Some(bytes.into())
        };
        self.read_keys()?.iter().find_map(decrypt_with).ok_or(Error::Undecipherable)
    }

    /// Returns a hash of what `owner` has stored. Without the key, it does not even confirm a guess at those bytes.
    pub(crate) fn digest(&self, owner: &str, plain: &[u8]) -> Result<u128, Error> {
        let key = blake3::derive_key("Muster: digests of attachments", &self.first_key()?);
        let hash = blake3::Hasher::new_keyed(&key).update(owner.as_bytes()).update(&[0]).update(plain).finalize();
        Ok(u128::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes")))
    }

    fn first_key(&self) -> Result<KeyBytes, Error> {
        if self.is_created_on_demand && !self.path.exists() {
            self.create().map_err(|error| self.error(error))?;
        }
        Ok(self.read_keys()?[0])
    }

    /// Returns at least one key. Empty lines and comments are passed over.
    fn read_keys(&self) -> Result<Vec<KeyBytes>, Error> {
        let bytes = fs::read(&self.path).map_err(|error| self.error(error))?;
        let text = files::decode(&bytes).map_err(|error| self.error(error))?;
        let mut keys = Vec::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let key = hex::decode(line).ok().and_then(|bytes| KeyBytes::try_from(bytes).ok());
            keys.push(key.ok_or_else(|| {
                self.error(format!("line {number} is not 64 hexadecimal digits; `muster secret new-key` makes a key"))
            })?);
        }
        if keys.is_empty() {
            return Err(self.error("it has no key; `muster secret new-key` makes one"));
        }
        Ok(keys)
    }

    /// Creates the file whole, and makes it durable before anything is encrypted with its key.
    fn create(&self) -> io::Result<()> {
        let directory = self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = NamedTempFile::new_in(directory)?;
        writeln!(file, "{}", new_key())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&self.path) {
            // Another call was quicker, and its key counts.
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => {}
            persisted => drop(persisted?),
        }
        File::open(directory)?.sync_all()
    }

    fn error(&self, cause: impl ToString) -> Error {
        Error::Key(self.path.display().to_string(), cause.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_name_and_bytes_decrypt() {
        let directory = tempfile::tempdir().unwrap();
        let keys = KeyFile::created_on_demand(directory.path().join("key"));
        let file = keys.encrypt("one", b"value").unwrap();
        assert_eq!(keys.decrypt("one", &file).unwrap().expose(), b"value");
        assert!(keys.decrypt("other", &file).is_err());
        for index in 0..file.len() {
            let mut damaged = file.clone();
            damaged[index] ^= 1;
            assert!(keys.decrypt("one", &damaged).is_err());
            assert!(keys.decrypt("one", &file[..index]).is_err());
        }
    }
}
