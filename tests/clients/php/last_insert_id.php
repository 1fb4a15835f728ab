<?php

// PDO: inserts the rows TAG-0, TAG-1 and so on, and prints what lastInsertId() gave for each, or its SQLSTATE.

declare(strict_types=1);

[, $tag, $rows] = $argv;
$url = parse_url(getenv('DATABASE_URL'));
$database = ltrim($url['path'], '/');
$pdo = new PDO("pgsql:host={$url['host']};port={$url['port']};dbname=$database", $url['user'], $url['pass']);

$answers = [];
for ($row = 0; $row < (int) $rows; $row++) {
    // The statement is freed at once, so PDO sends DEALLOCATE between the INSERT and its SELECT LASTVAL().
    $pdo->prepare('INSERT INTO notes (tag) VALUES (?)')->execute(["$tag-$row"]);
    try {
        $answers[] = 'id=' . $pdo->lastInsertId();
    } catch (PDOException $error) {
        $answers[] = $error->getCode();
    }
}
echo 'ids ', implode(' ', $answers), "\n";
