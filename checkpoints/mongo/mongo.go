// Package mongo keeps checkpoint records in MongoDB.
//
// It uses no transactions, so it also works with a standalone mongod. A change is first written as
// documents that reads ignore, and takes effect through one conditional update of the thread's head
// document. docs/backends.md gives the layout.
package mongo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/cairn-server/cairn/checkpoints"
)

// The indexes of the records. Every query names its index, because on a short thread the planner
// may pick any of them, and only one is fast on a long thread.
const (
	bySeq       = "by_seq"
	byID        = "by_id"
	byNamespace = "by_namespace"
)

const (
	// selectionTimeout is how long an operation waits for a primary, unless the URI says otherwise.
	selectionTimeout = 2 * time.Second
	startTimeout     = 15 * time.Second
)

// Backend is a checkpoints.Backend on one MongoDB database.
type Backend struct {
	database               *mongo.Database
	heads, records, owners *mongo.Collection
	health                 *health
}

// Open connects to the database that the URI's path names, and makes the indexes that it lacks.
func Open(ctx context.Context, uri string) (*Backend, error) { return connect(ctx, uri, true) }

// OpenToRead is Open without making any index.
func OpenToRead(ctx context.Context, uri string) (*Backend, error) { return connect(ctx, uri, false) }

func connect(ctx context.Context, uri string, makeIndexes bool) (*Backend, error) {
	parsed, err := connstring.ParseAndValidate(uri)
	if err != nil {
		return nil, fmt.Errorf("read the MongoDB URI: %w", err)
	}
	if parsed.Database == "" {
		return nil, errors.New("the MongoDB URI must name a database in its path, as in mongodb://host:27017/agent")
	}
	if parsed.WNumberSet || parsed.WString != "" && parsed.WString != "majority" || parsed.JSet && !parsed.J {
		return nil, errors.New("the MongoDB URI sets w or journal, but a checkpoint is safe only with w=majority and journal=true; remove them")
	}
	settings := options.Client().SetAppName("cairn").SetServerSelectionTimeout(selectionTimeout).ApplyURI(uri).
		SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)}).
		SetReadConcern(readconcern.Majority()).SetReadPreference(readpref.Primary())
	client, err := mongo.Connect(settings)
	if err != nil {
		return nil, fmt.Errorf("connect to MongoDB: %w", err)
	}
	// Pings have a connection of their own, so that a busy pool is not mistaken for an outage.
	pinger, err := mongo.Connect(settings, options.Client().SetMinPoolSize(0).SetMaxPoolSize(1))
	if err != nil {
		disconnect(client)
		return nil, fmt.Errorf("connect to MongoDB: %w", err)
	}
	b := &Backend{database: client.Database(parsed.Database), health: watch(pinger)}
	// An election may be under way.
	for began := time.Now(); ; {
		if err = b.prepare(ctx); err == nil && makeIndexes {
			err = b.makeIndexes(ctx)
		}
		if !isOutage(err) || ctx.Err() != nil || time.Since(began) > startTimeout {
			break
		}
		time.Sleep(pingInterval)
	}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("connect to MongoDB: %w", err)
	}
	return b, nil
}

// prepare opens the collections with a write concern that waits for the disk on this kind of deployment.
func (b *Backend) prepare(ctx context.Context) error {
	var hello struct {
		SetName string `bson:"setName"`
		Msg     string `bson:"msg"`
	}
	if err := b.database.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello); err != nil {
		return err
	}
	opts := options.Collection()
	if hello.SetName == "" && hello.Msg != "isdbgrid" {
		// With w=majority, a standalone server answers before its journal is flushed, even with j=true.
		opts.SetWriteConcern(&writeconcern.WriteConcern{W: 1, Journal: new(true)})
	}
	b.heads = b.database.Collection("cairn_heads", opts)
	b.records = b.database.Collection("cairn_records", opts)
	b.owners = b.database.Collection("cairn_deployment", opts)
	return nil
}

func (b *Backend) makeIndexes(ctx context.Context) error {
	index := func(name string, partial bson.M, fields ...string) mongo.IndexModel {
		model := mongo.IndexModel{Options: options.Index().SetName(name)}
		if partial != nil {
			model.Options.SetPartialFilterExpression(partial)
		}
		var keys bson.D
		for _, field := range fields {
			keys = append(keys, bson.E{Key: field, Value: 1})
		}
		model.Keys = keys
		return model
	}
	_, err := b.records.Indexes().CreateMany(ctx, []mongo.IndexModel{
		index(bySeq, nil, "thread", "seq"),
		index(byID, bson.M{"checkpoint": present}, "thread", "checkpoint"),
		index(byNamespace, bson.M{"kind": checkpoints.KindCheckpoint}, "thread", "namespace", "seq"),
	})
	if err == nil {
		_, err = b.heads.Indexes().CreateOne(ctx, index("tombstones", bson.M{"deleted": present}, "deleted"))
	}
	return err
}

// Close disconnects.
func (b *Backend) Close() {
	b.health.stop()
	disconnect(b.database.Client())
}

func disconnect(client *mongo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = client.Disconnect(ctx)
}

// Name implements checkpoints.Backend.
func (*Backend) Name() string { return "mongo" }

// Database is the name of the database.
func (b *Backend) Database() string { return b.database.Name() }

// Owner returns the deployment whose threads the database holds, or uuid.Nil.
func (b *Backend) Owner(ctx context.Context) (uuid.UUID, error) {
	var owner struct{ Deployment string }
	err := b.owners.FindOne(ctx, bson.M{"_id": "owner"}).Decode(&owner)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return uuid.Nil, nil
	} else if err != nil {
		return uuid.Nil, err
	}
	return uuid.Parse(owner.Deployment)
}

// Adopt gives the database to a deployment, unless it has an owner, and returns its owner.
func (b *Backend) Adopt(ctx context.Context, deployment uuid.UUID) (uuid.UUID, error) {
	_, err := b.owners.InsertOne(ctx, bson.M{"_id": "owner", "deployment": deployment.String()})
	if mongo.IsDuplicateKeyError(err) {
		return b.Owner(ctx)
	}
	return deployment, err
}

// HasRecords reports whether the database holds anything of any thread.
func (b *Backend) HasRecords(ctx context.Context) (bool, error) {
	record, err := rawOrNil(b.records.FindOne(ctx, bson.M{}, options.FindOne().SetProjection(bson.M{"_id": 1})))
	return record != nil, err
}

// Ping reports whether the primary answers now, and has not just refused a write for lack of space.
func (b *Backend) Ping(ctx context.Context) error {
	if err := b.Reachable(); err != nil {
		return err
	}
	return b.do(ctx, func(ctx context.Context) error { return b.database.Client().Ping(ctx, nil) })
}
