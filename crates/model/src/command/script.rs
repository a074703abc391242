//! Works out how a script that was copied at submission is started.
//!
//! The job runs the script's interpreter, and not the script. So the copy needs no permission to be executed, and may
//! lie on a file system that allows none.

use crate::{Invalid, require};

/// Returns the words that go before the script's path: the interpreter, and perhaps one argument.
pub fn interpreter(script: &[u8]) -> Result<Vec<String>, Invalid> {
    require!(!script.is_empty(), "the script is empty");
    let script = script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script);
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    require!(!first_line.contains(&0), "the script is not text; run a compiled program by its path instead");
    require!(!first_line.ends_with(b"\r"), "the script has the line ends of Windows, which `dos2unix` converts");
    let Some(line) = first_line.strip_prefix(b"#!") else { return Ok(vec!["/bin/sh".into()]) };
    let line = str::from_utf8(line).map_err(|_| Invalid("the script's #! line is not UTF-8".into()))?.trim();
    require!(!line.is_empty(), "the script's #! line names no program");
    // As in Linux, all that follows the program is a single argument.
    Ok(line.splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect())
}
