//! What a utility command adds to the findings, once all of it has been seen.

use super::Pass;
use crate::sql::arguments::Lexeme;
use crate::sql::command::{self, Opening};
use crate::sql::{Command, Effects, definition};

impl Pass<'_> {
    #[cold]
    pub(super) fn command(&mut self) -> Option<Command> {
        let opening = std::mem::take(&mut self.findings.statement.opening);
        let Opening { effects, assignments, statement, command, vacates } =
            command::read(&opening, self.findings.is_fragment());
        let own = &mut self.findings.statement;
        // A block that needs no probe is like a call of such a routine.
        if let Some(block) = own.inert_block.filter(|_| own.blocks == 1 && !is_in_other_language(&opening)) {
            own.effects = block & (Effects::INHERITED | Effects::WRITES) | Effects::RUNS_CODE;
            own.effects -= Effects::FOLDS;
        } else if own.keeps_globals && is_in_other_language(&opening) {
            own.effects |= Effects::PERMANENT;
        }
        own.spreads |= own.effects.intersects(Effects::SHOWN - Effects::FOLDS);
        if (own.is_ddl || effects.contains(Effects::DDL)) && !definition::runs_code(&opening, own.has_query) {
            self.only_store();
        }
        self.add(effects);
        for assignment in assignments {
            if assignment.precedes_snapshot() {
                self.add(Effects::PRECEDES_SNAPSHOT);
            }
            self.assign(assignment);
        }
        if let Some(statement) = statement {
            self.list(statement, |details| &mut details.statements);
        }
        for database in vacates {
            self.list(database, |details| &mut details.vacates);
        }
        if effects.contains(Effects::TEMP) {
            // A temporary object pins, and its backend is asked about everything before it is shared.
            self.findings.statement.is_ddl = false;
        }
        command
    }

    /// The code that the statement names does not run now.
    #[cold]
    pub(super) fn only_store(&mut self) {
        self.findings.statement.effects -= Effects::SHOWN;
        if let Some(details) = &mut self.findings.details {
            let (defines, numbers) = self.findings.earlier_names;
            details.defines.truncate(defines);
            details.numbers.truncate(numbers);
        }
    }

    /// For a statement that is DDL, or that runs some.
    #[cold]
    pub(super) fn definition(&mut self) {
        let statement = &mut self.findings.statement;
        let selects_into_temp = statement.marked.is_some() && statement.effects.contains(Effects::CREATES_TEMP);
        if statement.is_ddl && !selects_into_temp {
            let calls_builtin = statement.effects.intersects(Effects::LOCKS | Effects::SETTINGS)
                && !statement.effects.contains(Effects::TEMP);
            if statement.reaches || calls_builtin || statement.spreads && !statement.has_query {
                statement.effects |= Effects::RESHAPES;
            }
            if let Some(body) = &mut self.findings.body {
                body.in_definitions.extend(&body.mentions[body.earlier_mentions..]);
            }
        }
        // Event triggers do run.
        statement.is_ddl = false;
        self.add(Effects::LOCKS | Effects::TEMP | Effects::RELEASES);
        self.watch(&self.vocabulary.on_ddl);
    }
}

/// For a `DO`, whose language may stand before or after its code.
fn is_in_other_language(opening: &[Lexeme]) -> bool {
    opening.windows(2).any(|pair| match pair {
        [keyword, Lexeme::Word(language) | Lexeme::Quoted(language) | Lexeme::Text(language)] => {
            keyword.word() == b"language" && **language != *b"plpgsql"
        }
        _ => false,
    })
}
