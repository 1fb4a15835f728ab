//! A reset gives the backend's default, and not the client's start-up value. So a Query is rewritten to
//! bring that value back before its next statement.

use std::ops::Range;

use crate::session::Vars;
use crate::session::link::ServerName;
use crate::session::outgoing::Outgoing;
use crate::session::settings::restoration;
use crate::session::task::{Edit, Task};
use crate::sql::{Details, quote};

/// Sends the values ahead and returns the new text, if any start-up value is reset.
pub fn rewrite(
    text: &[u8],
    details: &Details,
    origin: &Vars,
    server: &mut Outgoing<'_>,
    task: &mut Task,
) -> Option<Vec<u8>> {
    // Each has the position of the client's statement, the text that gives way, and what takes its place.
    let mut edits: Vec<(usize, Range<usize>, Edit, String)> = Vec::new();
    let mut carriers = Vec::new();
    for reset in &details.resets {
        if let Some(restored) = restoration(origin, reset.name.as_deref(), reset.local) {
            let carrier = server.carry(&restored);
            edits.push((
                reset.index,
                reset.end..reset.end,
                Edit::Restoration,
                restored.sql_with_carrier(carrier.bytes()),
            ));
            carriers.push(carrier);
        }
    }
    let last_reset = edits.last()?.0;
    for (index, range) in details.full_deallocations.iter().filter(|(index, _)| *index < last_reset) {
        edits.push((*index, range.clone(), Edit::DeallocateAll, deallocate_all_but(&carriers)));
    }
    edits.sort_by_key(|(index, ..)| *index);

    let (mut rewritten, mut copied, mut added) = (Vec::new(), 0, 0);
    for (index, range, edit, sql) in edits {
        rewritten.extend([&text[copied..range.start], b"\n;", sql.as_bytes()].concat());
        copied = range.end;
        added += usize::from(edit == Edit::Restoration);
        task.edits.push_back((index + added, edit));
    }
    rewritten.extend(&text[copied..]);
    Some(rewritten)
}

fn deallocate_all_but(carriers: &[ServerName]) -> String {
    let kept: Vec<String> = carriers.iter().map(|carrier| quote(carrier.bytes())).collect();
    format!(
        "DO $$ DECLARE other pg_catalog.text; BEGIN \
         FOR other IN SELECT name FROM pg_catalog.pg_prepared_statement() \
         WHERE name OPERATOR(pg_catalog.<>) ALL (ARRAY[{}]) \
         LOOP EXECUTE pg_catalog.format('DEALLOCATE %I', other); END LOOP; END $$",
        kept.join(", ")
    )
}
