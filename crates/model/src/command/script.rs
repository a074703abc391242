//! Works out how a script that was copied at submission is started.
//!
//! The job runs the script's interpreter, and not the script. So the copy needs no permission to be executed, and may
//! lie on a file system that allows none.

use crate::{Invalid, files, require};

const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

/// Takes out the byte-order mark and the line ends that an editor on Windows leaves, since a shell would read them as
/// parts of commands. Any other script keeps every byte, as it may carry an archive.
pub fn as_on_unix(script: Vec<u8>) -> Result<Vec<u8>, Invalid> {
    let has_mark = BYTE_ORDER_MARKS.iter().any(|mark| script.starts_with(mark));
    let mut script = if has_mark { files::decode(&script)?.into_owned().into_bytes() } else { script };
    if first_line(&script).ends_with(b"\r") {
        let lines = script.split(|&byte| byte == b'\n');
        script = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(&b'\n');
    }
    Ok(script)
}

/// Returns the words that go before the script's path: the interpreter, and perhaps one argument.
pub fn interpreter(script: &[u8]) -> Result<Vec<String>, Invalid> {
    require!(!script.is_empty(), "the script is empty");
    let first_line = first_line(script);
    require!(!first_line.contains(&0), "the script is not text; run a compiled program by its path instead");
    let Some(line) = first_line.strip_prefix(b"#!") else { return Ok(vec!["/bin/sh".into()]) };
    let line = str::from_utf8(line).map_err(|_| Invalid("the script's #! line is not UTF-8".into()))?.trim();
    require!(!line.is_empty(), "the script's #! line names no program");
    // As in Linux, all that follows the program is a single argument.
    Ok(line.splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect())
}

fn first_line(script: &[u8]) -> &[u8] {
    script.split(|&byte| byte == b'\n').next().unwrap_or_default()
}
