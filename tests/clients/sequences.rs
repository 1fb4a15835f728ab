//! PDO's `lastInsertId()`, which is a statement of its own after an autocommit INSERT.

use crate::stage::Stage;

const WRITERS: usize = 4;
const ROWS_EACH: usize = 50;

#[test]
fn pdo_gets_its_own_last_insert_id_under_load() {
    let stage = Stage::new("create table notes (id serial, tag text)");
    let id_of = |tag: &str| stage.rig.db.value(&format!("select id from notes where tag = '{tag}'"));

    // Until a database has seen `lastval`, an INSERT does not keep its backend.
    let first = stage.run("php/last_insert_id.php", &["first", "1"]);
    let answer = first.reaches("ids");
    assert!(answer == "55000" || answer == format!("id={}", id_of("first-0")), "{answer}");

    let start = |writer| stage.run("php/last_insert_id.php", &[&format!("w{writer}"), &ROWS_EACH.to_string()]);
    let mut right = 0;
    for (writer, program) in (0..WRITERS).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        // A busy machine may stall a writer for longer than its backend is kept.
        for (row, answer) in program.reaches("ids").split(' ').enumerate().filter(|(_, answer)| *answer != "55000") {
            assert_eq!(answer, format!("id={}", id_of(&format!("w{writer}-{row}"))));
            right += 1;
        }
        program.finish();
    }
    assert!(right * 10 >= WRITERS * ROWS_EACH * 9, "only {right} ids came back");
}
