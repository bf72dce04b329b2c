use std::fs;

use proveout_core::digest::{MISSING, digest_paths, sha256_hex};

#[test]
fn files_hashed_in_parallel_keep_their_order() {
    let folder = tempfile::tempdir().unwrap();
    let (mut paths, mut expected) = (Vec::new(), Vec::new());
    for number in 0..100_u8 {
        let content = vec![number; usize::from(number) * 1000];
        let path = folder.path().join(number.to_string());
        fs::write(&path, &content).unwrap();
        paths.extend([path.join("absent"), path]);
        expected.extend([MISSING.to_owned(), sha256_hex(&content)]);
    }
    assert_eq!(digest_paths(&paths).unwrap(), expected);
}

#[test]
fn a_file_beside_a_folder_differs_from_the_same_file_inside_it() {
    let digest = |file: &str| {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("a")).unwrap();
        fs::write(root.path().join(file), "same").unwrap();
        digest_paths(&[root.path().to_owned()]).unwrap()
    };
    assert_eq!(digest("a/b"), digest("a/b"));
    assert_ne!(digest("a/b"), digest("b"));
}
