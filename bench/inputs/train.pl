# Word counts, sorting, references and substitution.
use strict;
my $total = 0;
for my $round (1 .. 12) {
    my $text = join ' ', map { sprintf 'w%x', $_ * 7919 % 3001 } 1 .. 20000;
    my %count;
    $count{$_}++ for $text =~ /\w+/g;
    my @rows = map { { word => $_, count => $count{$_} } } keys %count;
    @rows = sort { $b->{count} <=> $a->{count} or $a->{word} cmp $b->{word} } @rows;
    (my $upper = $text) =~ s/w(\d+)/\U$1x/g;
    my $size = sub { length($_[0]{word}) * $_[0]{count} };
    $total += $size->($_) for @rows;
    $total += index($upper, 'X ') + scalar split ' ', $upper;
}
print "$total\n";
