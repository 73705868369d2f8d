//! Holds the library's imports to the order that ARCHITECTURE.md lists.

use std::path::{Path, PathBuf};

/// Each module of the table of layers, with its row.
fn layers() -> Vec<(&'static str, usize)> {
    let rows = include_str!("../ARCHITECTURE.md").lines().filter(|line| line.starts_with("| `"));
    let modules = |row: &'static str| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
    rows.enumerate().flat_map(|(at, row)| modules(row).map(move |module| (module, at))).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_go_one_way() {
    let (root, layers) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), layers());
    let row = |module: &str| layers.iter().find(|layer| layer.0 == module).map(|layer| layer.1);
    let mut imports = 0;
    for file in sources(&root).iter().filter(|file| file.extension().is_some_and(|ext| ext == "rs"))
    {
        let module = Path::new(file.strip_prefix(&root).unwrap().iter().next().unwrap());
        let module = module.file_stem().unwrap().to_str().unwrap();
        if ["lib", "bin"].contains(&module) {
            continue;
        }
        let own = row(module).unwrap_or_else(|| panic!("ARCHITECTURE.md does not list `{module}`"));
        let text = std::fs::read_to_string(file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            // What the crate's root exports stands on every layer of the library.
            let its = row(used).or(row("pool")).unwrap();
            assert!(used == module || its < own, "{} imports crate::{path}", file.display());
            imports += 1;
        }
    }
    assert!(imports > 50, "found only {imports} imports");
}
