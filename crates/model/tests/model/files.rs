//! Reading the YAML and CSV files that people write.

use muster_model::files::{self, nodes};
use muster_proto::core::KeyToPath;

const TABLE: &str = "sn,cpu_milli,memory_mib,gpu,model\na,32000,1024,2,V100\nb,500,2048,0,\n";

#[test]
fn a_node_table_and_its_yaml_form_agree() {
    let yaml = "nodes:
      - {name: a, labels: {nvidia.com/gpu.product: V100}, allocatable: {cpu: 32, memory: 1Gi, nvidia.com/gpu: 2}}
      - {name: b, allocatable: {cpu: 0.5, memory: 2Gi}}";
    assert_eq!(nodes::parse(TABLE.as_bytes()).unwrap(), nodes::parse(yaml.as_bytes()).unwrap());
}

#[test]
fn a_spreadsheets_export_reads_like_a_clean_table() {
    let export = "\u{feff}Fleet;;;;\r\nSN;CPU milli; Memory MiB ;GPU;Model\r\n\
                  \"a\";32000,0;1024;2;V100\r\n;;;;\r\nb;5.0E+02;2048;0\r\nTotal;32500;3072;2\r\n";
    let utf16: Vec<_> = export.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [export.as_bytes(), &utf16] {
        assert_eq!(nodes::parse(saved), nodes::parse(TABLE.as_bytes()));
    }
}

#[test]
fn a_bad_node_file_is_refused_with_its_cause() {
    for (text, cause) in [
        (&*TABLE.replace("32000", "\"32,000\""), "line 2: cpu_milli"),
        (&TABLE.replace("\nb,", "\na,"), "two nodes are named \"a\""),
        ("nodes: [{name: a, count: 4000000000, allocatable: {cpu: 1}}]", "more than 1000000 nodes"),
        ("nodes: [{name: a, alocatable: {cpu: 1}}]", "did you mean \"allocatable\""),
        ("", "no nodes"),
        ("nodes:\u{a0}[]", "no-break space"),
        ("nodes: [{name: a, count: -1}]", "-1 is not a whole number from 0"),
    ] {
        let refusal = nodes::parse(text.as_bytes()).unwrap_err().0;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn numbers_may_be_quoted_or_octal() {
    let read = |text: &str| files::parse_one::<KeyToPath>(text.as_bytes()).unwrap().mode();
    assert_eq!(["mode: 420", "mode: '420'", "mode: 0644"].map(read), [420; 3]);
}

#[test]
fn a_request_body_is_limited_by_what_its_aliases_stand_for() {
    let repeated = |value: &str, times| format!("a: &a {value}\nb: [{}]", vec!["*a"; times].join(", "));
    assert!(files::parse_request_body(repeated("[1, 2]", 100).as_bytes()).is_ok());
    for body in [repeated(&"x".repeat(100_000), 100), repeated(&format!("[{}]", "1,".repeat(1000)), 1000)] {
        assert!(files::parse_request_body(body.as_bytes()).unwrap_err().0.contains("too large with its aliases"));
    }
}

#[test]
fn an_error_has_its_line_and_its_path_in_plain_words() {
    for (text, refusal) in [
        ("metadata:\n  name: one\n  name: two", "line 3: metadata.name is given twice"),
        ("spec:\n  containers:\n  - name: a\n  - args: go", "line 4: spec.containers[1].args: it must be a list"),
        ("spec:\n  hostNetwork: perhaps", "line 2: spec.hostNetwork: it must be true or false"),
        ("```yaml\nspec: {}\n```", "line 1: it is no valid YAML or JSON; remove the lines with ```"),
        ("spec: [a]", "line 1: spec: it must be a map"),
        ("spec:\n\thostname: a", "line 2: it is no valid YAML or JSON; indent with spaces"),
        ("spec:\n  hostname: a: b", "line 2: it is no valid YAML or JSON; check the indentation, and put quotes"),
        ("spec:\n  hostname: {{ .Values.name }}-x", "it looks like a template"),
        ("spec:\n  hostname: \"a\\d\"", "line 2: it is no valid YAML or JSON; a backslash"),
    ] {
        let refused = files::parse_one::<muster_proto::core::Pod>(text.as_bytes()).unwrap_err().0;
        assert!(refused.contains(refusal), "{text:?} gives {refused:?}");
    }
}

#[test]
fn a_message_leads_to_the_line_of_the_field_that_it_names() {
    let text = "# first\n---\n---\nkind: List\nitems:\n- kind: A\n- kind: Job\n  metadata:\n    name: spec\n    labels:\n      \
                a.io/b: c\n  spec:\n    list:\n    - x: 1\n    - {x: 2,\n       xy: 3}\n";
    let [list] = &files::outline::Outline::of_documents(text)[..] else { panic!("empty documents do not count") };
    let job = &list.items_of("items")[1];
    for (message, line) in [
        ("Job \"spec\": spec.list[1].xy: it is odd", 16),
        ("unknown field \"spec.list[1].x\"", 15),
        ("spec.list[0].missing is needed beside metadata.name", 14),
        ("metadata.labels.a.io/b is odd", 11),
        ("metadata.labels[\"a.io/b\"] is odd", 11),
        ("the label \"a.io/b\" is odd", 11),
        ("nothing is named", 7),
    ] {
        assert_eq!(job.line_for(message), Some(line), "{message}");
    }
}
