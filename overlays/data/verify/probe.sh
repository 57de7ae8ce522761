#!/bin/bash
# The program of the pods that `kbake verify --cluster` starts. They borrow the node's /usr, so they
# need no image but pause. The first argument names one of these functions.
set -eu

port=8080

# Serves the pod's name over TCP. It uses Perl, which every Debian system has.
serve() {
    echo "$HOSTNAME"
    # The script handles SIGTERM, because the first process of a container ignores unhandled
    # signals. The last argument lets node.sh find this process.
    exec perl -MIO::Socket::INET - $port "$HOSTNAME" <<'END'
$SIG{TERM} = sub { exit };
$SIG{PIPE} = "IGNORE";
my $server = IO::Socket::INET->new(LocalPort => $ARGV[0], Listen => 16, ReuseAddr => 1) or die "$@";
while (1) { print { $server->accept or next } "$ENV{HOSTNAME}\n" }
END
}

name() {
    echo "$HOSTNAME"
}

# Prints what the server at the address $1 says.
call() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    timeout 10 bash -c 'cat </dev/tcp/$0/$1' "$1" $port || { echo "$1 does not answer" >&2 && false; }
}

# Prints the address that the name $1 has.
resolve() {
    local found
    found=$(getent ahostsv4 "$1") || { echo "$1 is not found" >&2 && false; }
    echo "${found%% *}"
}

"$@"
