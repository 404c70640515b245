package outbox

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"waybill/internal/bridge"
	"waybill/internal/protocol/remote"
)

const defaultConnectTimeout = 15 * time.Second

// configOf takes everything from the source's settings. Given the URL, pgx would fill its gaps
// from PGPASSWORD, ~/.pgpass and ~/.postgresql, and so hand the server's own credentials to a host
// that the admin of any one namespace chose.
func configOf(settings *remote.Outbox, dial bridge.Dial) (*pgx.ConnConfig, error) {
	u, err := url.Parse(settings.URL)
	if err != nil {
		return nil, errors.New("outbox.url is not a URL")
	}
	config, err := pgx.ParseConfig("host=localhost port=5432 user=none password=none sslmode=disable sslrootcert=''" +
		" sslnegotiation=postgres target_session_attrs=any require_auth=''")
	if err != nil {
		return nil, err
	}
	query := u.Query()
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
		config.Port = uint16(port)
	}
	config.Host, config.Database, config.User = u.Hostname(), strings.TrimPrefix(u.Path, "/"), u.User.Username()
	config.Password, _ = u.User.Password()
	config.ChannelBinding = cmp.Or(query.Get("channel_binding"), "prefer")
	config.RuntimeParams = map[string]string{"application_name": cmp.Or(query.Get("application_name"), "waybill"), "client_encoding": "UTF8"}
	if path := query.Get("search_path"); path != "" {
		config.RuntimeParams["search_path"] = path
	}
	seconds, _ := strconv.ParseUint(query.Get("connect_timeout"), 10, 16)
	config.ConnectTimeout = cmp.Or(time.Duration(seconds)*time.Second, defaultConnectTimeout)
	config.DialFunc = func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }
	// A character that the database stores in one byte may take three in UTF-8.
	config.MaxProtocolMessageBodyLen = 4 * maxRowBytes
	// A prepared statement would keep a plan made while the table was empty.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	return config, encrypt(&config.Config, query.Get("sslmode"), settings.TLS)
}

// encrypt gives sslmode the meaning that it has in PostgreSQL's own clients, or a stricter one.
func encrypt(config *pgconn.Config, mode string, settings *remote.TLS) (err error) {
	if mode == "disable" {
		return nil
	}
	if config.TLSConfig, err = settings.Config(); err != nil {
		return err
	}
	config.TLSConfig.ServerName = cmp.Or(config.TLSConfig.ServerName, config.Host)
	if settings != nil {
		return nil
	}
	switch mode {
	case "", "allow", "prefer":
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
		fallthrough
	case "require":
		config.TLSConfig.InsecureSkipVerify = true
	}
	return nil
}
