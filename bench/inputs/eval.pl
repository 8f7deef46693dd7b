# Objects, recursion and serialising, through modules that come with Perl.
use strict;
use JSON::PP;
use Text::Wrap;

sub tree {
    my ($depth, $id) = @_;
    return { id => $id, label => "node $id", kids => [ $depth ? map { tree($depth - 1, 3 * $id + $_) } 1 .. 3 : () ] };
}
my ($codec, $total) = (JSON::PP->new->canonical->pretty, 0);
for my $round (1 .. 8) {
    my $text = $codec->encode(tree(6, $round));
    $total += unpack '%32C*', wrap('', '  ', $codec->encode($codec->decode($text)));
}
print "$total\n";
