# Shared by the scripts beside it. Written for bash 3.2, which macOS ships.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
# Debian keeps pgbouncer and runuser in sbin, which only root has on PATH.
PATH=$tools/bin:$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Lists the bin folders of PostgreSQL 15 or newer, one a line, best first.
postgres_folders() {
	local on_path dir major
	on_path=$(command -v postgres) && on_path=$(dirname "$(realpath "$on_path" 2>/dev/null || echo "$on_path")")
	for dir in "${CAIRN_POSTGRES_BIN:-}" "$on_path" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
		{/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql*/bin \
		/Applications/Postgres.app/Contents/Versions/*/bin "$tools/postgres/bin"; do
		[[ -n $dir && -x $dir/initdb && -x $dir/pg_ctl ]] || continue
		major=$("$dir/postgres" --version 2>/dev/null | sed -E 's/^[^0-9]*([0-9]+).*/\1/') || continue
		if ((${major:-0} >= 15)); then echo "$dir"; fi
	done
}

find_postgres() { postgres_folders | sed -n 1p | grep .; }

find_pgvector() {
	local dir
	while read -r dir; do
		if [[ -f $("$dir/pg_config" --sharedir 2>/dev/null)/extension/vector.control ]]; then
			echo "$dir"
			return
		fi
	done <<<"$tools/pgvector/bin
$(postgres_folders)"
	return 1
}
