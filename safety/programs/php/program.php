<?php
declare(strict_types=1);

function parse(string $text, int $depth): int {
    if ($depth > 0) return array_map(fn($next) => parse($text, $next), [$depth - 1])[0] + 1;
    return json_decode($text, flags: JSON_THROW_ON_ERROR);
}

function attempt(callable $action): void {
    try {
        echo $action(), "\n";
    } catch (Throwable $error) {
        echo $error::class, "\n", $error->getTraceAsString(), "\n";
    }
}

function descend(): int { return descend() + 1; }

attempt(fn() => array_sum(array_map(fn($i) => parse("$i", 3), range(1, 2000))));
switch ($argv[1]) {
    case 'errors':
        attempt(fn() => parse('x', 3));
        attempt(fn() => intdiv(1, 0));
        attempt(fn() => (new Fiber(fn() => parse('"x"', 3)))->start());
        break;
    case 'collect':
        for ($i = 0; $i < 100000; $i++) { $node = new stdClass; $node->self = $node; }
        echo gc_status()['collected'], "\n";
        break;
    case 'overflow':
        ini_set('memory_limit', '16M');
        descend();
    case 'signal':
        set_time_limit(1);
        while (true);
    case 'crash':
        parse('x', 3);
}
