//! The committed headers are the ones that cbindgen generates. `make header` rewrites them.

use std::path::Path;
use std::{env, fs};

/// Arguments of these types are changed without synchronisation.
const ONE_THREAD: [&str; 4] = ["permit", "session", "allocation", "ticket"];

/// What a function's signature implies about ownership and threads.
fn contract(declaration: &str) -> String {
    let ownership = match declaration {
        _ if declaration.contains("_free(") => "Takes ownership of its argument",
        _ if declaration.contains("**out") => "The caller owns `*out`",
        _ => "Takes no ownership",
    };
    let changed = ONE_THREAD.iter().find(|name| declaration.contains(&format!("_{name} *{name}")));
    let threads = match changed {
        _ if declaration.contains("_free(") => "no other call may be using it".into(),
        Some(name) => format!("one thread at a time for each {name}"),
        None if ["*limiter", "*route"].iter().any(|name| declaration.contains(name)) => {
            "thread-safe unless single-owner".into()
        }
        None => "thread-safe".into(),
    };
    format!("// {ownership}; {threads}.\n")
}

fn with_contracts(header: &str) -> String {
    let paragraphs = header.split("\n\n").map(|paragraph| {
        let comment = paragraph.split_inclusive('\n').take_while(|line| line.starts_with("//"));
        let (comment, declaration) = paragraph.split_at(comment.map(str::len).sum());
        let is_function = declaration.ends_with(");") && !declaration.starts_with("typedef");
        [comment, &if is_function { contract(declaration) } else { String::new() }, declaration]
            .concat()
    });
    paragraphs.collect::<Vec<_>>().join("\n\n")
}

fn check(folder: &str, header: &str, finish: fn(&str) -> String) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let config = cbindgen::Config::from_file(root.join(folder).join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut generated = Vec::new();
    builder
        .with_src(root.join(folder).join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);
    let (generated, header) = (finish(str::from_utf8(&generated).unwrap()), root.join(header));
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read_to_string(header).unwrap() == generated, "stale: run `make header`");
}

#[test]
fn the_headers_are_fresh() {
    check("ffi-c", "include/tickgate.h", with_contracts);
    check("bare", "include/tickgate_bare.h", str::to_owned);
}
