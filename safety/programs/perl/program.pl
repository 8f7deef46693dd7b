use v5.36;
use Carp;
no warnings 'recursion';

sub parse($text, $depth) {
    return parse($text, $depth - 1) + 1 if $depth;
    return $text =~ /^\d+$/ ? $text : confess 'not a number';
}

my $total = 0;
$total += parse($_, 3) for 1 .. 2000;
say $total;
my %scenarios = (
    work      => sub { },
    errors    => sub { eval { my @sorted = sort { parse('x', 0) } 1, 2 }; eval 'sub {'; print $@ },
    overflow  => sub { say parse(1, 100_000) },
    signal    => sub { local $SIG{HUP} = sub { die "hangup\n" }; eval { kill HUP => $$; sleep }; print $@ },
    backtrace => sub { eval { parse('x', 3) }; print $@ },
    crash     => sub { parse('x', 3) },
);
$scenarios{ $ARGV[0] }->();
