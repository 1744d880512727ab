//! The fuzzer's seeds, and every input with which it has found a fault.

#[path = "../fuzz/exercise.rs"]
mod exercise;

fn replay(target: &str, exercise: fn(&[u8])) {
    let files = std::fs::read_dir(format!("{}/fuzz/inputs/{target}", env!("CARGO_MANIFEST_DIR")));
    let paths: Vec<_> = files.unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        println!("{}", path.display());
        exercise(&std::fs::read(path).unwrap());
    }
}

#[test]
fn policies() {
    replay("policy", exercise::policy);
}

#[test]
fn replies() {
    replay("reply", exercise::reply);
}

#[test]
fn checkpoints() {
    replay("checkpoint", exercise::checkpoint);
}

#[test]
fn live_files() {
    replay("live", exercise::live);
}
