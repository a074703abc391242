//! Writes a job's command as its row in a list shows it.

use muster_proto::v1::JobSpec;

/// A page may have 10,000 rows, and a command may be a whole script.
const MAX_CHARACTERS: usize = 500;

/// Returns the first container's command and arguments, quoted as for a shell.
pub(super) fn command_line(spec: &JobSpec) -> String {
    let pod = spec.pod.as_ref().and_then(|pod| pod.to_pod_spec().ok()).unwrap_or_default();
    let words = pod.containers.iter().take(1).flat_map(|container| container.command.iter().chain(&container.args));
    // In a pod, `$$` stands for one dollar sign.
    shorten(&words.map(|word| quote(&word.replace("$$", "$"))).collect::<Vec<_>>().join(" "))
}

/// Cuts a text that is too long for a row, and marks the cut.
pub(super) fn shorten(text: &str) -> String {
    text.char_indices().nth(MAX_CHARACTERS).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn quote(word: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
